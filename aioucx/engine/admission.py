"""The listener's side of the handshake: who gets a connection."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.transport.cookies import Cookies
from aioucx.transport.link import Address, format_address
from aioucx.wire import datagrams, handshake
from aioucx.wire.datagrams import MalformedError
from aioucx.wire.handshake import COOKIE_SIZE, VERSION, Parameters

WORKER_ID_SIZE = 8
# Clients that wait for a listener know these reasons by their text, in every release.
NOT_LISTENING = "the worker there is not listening"
CLOSING = "the worker is closing"


@dataclass(frozen=True, slots=True)
class Knock:
    """A client that has shown its address to be real, and waits to be let in or refused."""

    peer: Parameters
    address: Address
    source: Any
    round_trip: float

    @property
    def by_packed_address(self) -> bool:
        return bool(self.peer.worker_id)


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
            self._handle_knock(Knock(peer, address, source, round_trip), now)
            return
        else:
            answer = datagrams.CHALLENGE, self._cookies.make(address, client_id, now)
        if len(answer[1]) > len(body) and answer[0] != datagrams.ACCEPT:
            raise MalformedError("a handshake without its padding")
        self._context.link.send(handshake.pack(answer[0], client_id, answer[1]), address, source)

    def answer(self, knock: Knock, refusal: str | None, now: float) -> None:
        """Refuse a client, or let it in if there is credit for it. Only a first answer counts."""
        context, client_id = self._context, knock.peer.connection_id
        if (knock.address, client_id) in context.by_peer:
            return
        if (verdict := self._cookies.verdict(client_id)) is None:
            verdict = refusal or context.admit()
            self._cookies.spend(client_id, verdict or "that connection is already over")
            if verdict is not None:
                context.log("info", "refused", peer=format_address(knock.address), cause=verdict)
        if verdict is None:
            route = context.link.route(knock.address, knock.source)
            local = context.parameters(route)
            connection = Connection(context, route, local, knock.peer, knock.round_trip, now)
            context.announce(connection, accepted=True)
            kind, body = datagrams.ACCEPT, local.pack()
        else:
            kind, body = datagrams.REJECT, handshake.pack_reason(verdict)
        context.link.send(handshake.pack(kind, client_id, body), knock.address, knock.source)

    def _handle_knock(self, knock: Knock, now: float) -> None:
        refusal = self._cookies.verdict(knock.peer.connection_id) or knock.peer.objection()
        if knock.peer.worker_id not in (b"", self.worker_id):
            refusal = "the packed address is that of another worker, which had this port before"
        if refusal is None:
            self._context.events.append((partial(self._context.host.handle_knock, knock), False))
        else:
            self.answer(knock, refusal, now)
