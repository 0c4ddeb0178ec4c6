"""The listener's side of the handshake: who gets a connection."""

from typing import Any

from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.transport.cookies import Cookies
from aioucx.transport.link import Address, format_address
from aioucx.wire import datagrams, handshake
from aioucx.wire.datagrams import MalformedError
from aioucx.wire.handshake import COOKIE_SIZE, VERSION, Parameters

WORKER_ID_SIZE = 8


class Admission:
    """Keeps nothing, and sends no more than it received, until a client echoes its cookie."""

    def __init__(self, context: Context) -> None:
        self.worker_id = context.random_bytes(WORKER_ID_SIZE)
        self._context = context
        self._cookies = Cookies(context.random_bytes)

    def handle_request(
        self,
        kind: int,
        version: int,
        client_id: int,
        body: bytes,
        address: Address,
        source: Any,
        now: float,
    ) -> None:
        """Take a HELLO or a CONFIRM."""
        if version != VERSION:
            reason = f"it speaks wire version {VERSION}, and this side version {version}"
            answer = datagrams.REJECT, handshake.pack_reason(reason)
        elif known := self._context.by_peer.get((address, client_id)):
            answer = datagrams.ACCEPT, known.local.pack()
        elif (
            kind == datagrams.CONFIRM
            and (round_trip := self._cookies.age(body[:COOKIE_SIZE], address, client_id, now))
            is not None
        ):
            peer = Parameters.unpack(body[COOKIE_SIZE:])
            if peer.connection_id != client_id:
                raise MalformedError("a handshake with two ids")
            kind, body = self._decide(peer, address, source, round_trip, now)
            self._context.link.send(handshake.pack(kind, client_id, body), address, source)
            return
        else:
            answer = datagrams.CHALLENGE, self._cookies.make(address, client_id, now)
        if len(answer[1]) > len(body) and answer[0] != datagrams.ACCEPT:
            raise MalformedError("a handshake without its padding")
        self._context.link.send(handshake.pack(answer[0], client_id, answer[1]), address, source)

    def _decide(
        self, peer: Parameters, address: Address, source: Any, round_trip: float, now: float
    ) -> tuple[int, bytes]:
        context = self._context
        refusal = self._cookies.verdict(peer.connection_id)
        if refusal is None:
            refusal = self._screen(peer, address)
            self._cookies.spend(peer.connection_id, refusal or "that connection is already over")
            if refusal is not None:
                context.host.log("info", "refused", peer=format_address(address), cause=refusal)
        if refusal is not None:
            return datagrams.REJECT, handshake.pack_reason(refusal)
        route = context.link.route(address, source)
        connection = Connection(context, route, context.parameters(route), peer, round_trip, now)
        context.host.handle_opened(connection, accepted=True)
        return datagrams.ACCEPT, connection.local.pack()

    def _screen(self, peer: Parameters, address: Address) -> str | None:
        if peer.worker_id not in (b"", self.worker_id):
            return "the packed address is that of another worker, which had this port before"
        return (
            peer.objection()
            or self._context.host.screen(address, by_worker_address=bool(peer.worker_id))
            or self._context.admit()
        )
