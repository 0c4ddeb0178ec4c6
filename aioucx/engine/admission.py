"""The listener's side of the handshake: who gets a connection."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from aioucx.credentials import Credentials
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.engine.tls.channel import TlsChannel
from aioucx.engine.tls.handshakes import Handshakes
from aioucx.transport.cookies import Cookies
from aioucx.transport.link import Address, format_address
from aioucx.wire import datagrams, handshake
from aioucx.wire.datagrams import MalformedError
from aioucx.wire.frames import BrokenStreamError
from aioucx.wire.greeting import Greeting
from aioucx.wire.handshake import COOKIE_SIZE, TLS_FEATURE, VERSION, Parameters

WORKER_ID_SIZE = 8
# Clients that wait for a listener know these reasons by their text, in every release.
NOT_LISTENING = "the worker there is not listening"
CLOSING = "the worker is closing"
HAS_NO_TLS = "it does not use TLS, and this side requires it"
REQUIRES_TLS = "it requires TLS (ssl= or key_file), and this side does not use it"


@dataclass(frozen=True, slots=True)
class ConnectionRequest:
    """A client that has shown its address to be real, and waits to be let in or refused.

    Attributes:
        packed: Its parameters as they came.
        secured: It was let in once, for a TLS handshake, and asks again as that has succeeded.
    """

    peer: Parameters
    packed: bytes
    address: Address
    source: Any
    round_trip: float
    secured: bool = False

    @property
    def by_packed_address(self) -> bool:
        return bool(self.peer.worker_id)


class Admission:
    """Keeps nothing, and sends no more than it received, until a client echoes its cookie."""

    def __init__(self, context: Context, handshakes: Handshakes) -> None:
        self.worker_id = context.random_bytes(WORKER_ID_SIZE)
        self.credentials: Credentials | None = None  # with these, every client needs TLS
        self._handshakes = handshakes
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
            self._handle_request(
                ConnectionRequest(peer, body[COOKIE_SIZE:], address, source, round_trip), now
            )
            return
        else:
            answer = datagrams.CHALLENGE, self._cookies.make(address, client_id, now)
        if len(answer[1]) > len(body) and answer[0] != datagrams.ACCEPT:
            raise MalformedError("a handshake without its padding")
        self._context.link.send(handshake.pack(answer[0], client_id, answer[1]), address, source)

    def answer(
        self, request: ConnectionRequest, refusal: str | None, now: float, screened: bool = False
    ) -> None:
        """Refuse a client, or let it in if there is credit for it. Only a first answer counts."""
        context, client_id = self._context, request.peer.connection_id
        known = context.by_peer.get((request.address, client_id))
        if known is not None or request.secured:
            sponsor = known.tls.sponsor if request.secured and known and known.tls else None
            if isinstance(sponsor, Applicant):
                sponsor.answer(refusal)
            return
        if (verdict := self._cookies.verdict(client_id)) is None:
            verdict = refusal or self._mismatch(request.peer)
            if verdict is None and not self._handshakes.make_room(now):
                return  # it will confirm again
            verdict = verdict or context.admit()
            self._cookies.spend(client_id, verdict or "that connection is already over")
            if verdict is not None:
                context.log("info", "refused", peer=format_address(request.address), cause=verdict)
        if verdict is None:
            connection = self._accept(request, now)
            connection.screened = screened
            kind, body = datagrams.ACCEPT, connection.local.pack()
        else:
            kind, body = datagrams.REJECT, handshake.pack_reason(verdict)
        context.link.send(handshake.pack(kind, client_id, body), request.address, request.source)

    def _mismatch(self, peer: Parameters) -> str | None:
        if TLS_FEATURE in peer.required:
            return HAS_NO_TLS if self.credentials is None else None
        return None if self.credentials is None else REQUIRES_TLS

    def _accept(self, request: ConnectionRequest, now: float) -> Connection:
        context, peer = self._context, request.peer
        route = context.link.route(request.address, request.source)
        local = context.parameters(route)
        if self.credentials is None:
            connection = Connection(context, route, local, peer, request.round_trip, now)
            context.announce(connection, accepted=True)
            return connection
        local, applicant = replace(local, required=(TLS_FEATURE,)), Applicant(context, request)
        parameters = Greeting(client=request.packed, server=local.pack())
        channel = TlsChannel(context, self._handshakes, self.credentials, applicant, parameters)
        connection = Connection(context, route, local, peer, request.round_trip, now, channel)
        applicant.connection = connection
        self._handshakes.add(connection, now)
        return connection

    def _handle_request(self, request: ConnectionRequest, now: float) -> None:
        refusal = self._cookies.verdict(request.peer.connection_id) or request.peer.objection()
        if request.peer.worker_id not in (b"", self.worker_id):
            refusal = "the packed address is that of another worker, which had this port before"
        if refusal is None:
            self._context.events.append(
                (partial(self._context.host.handle_request, request), False)
            )
        else:
            self.answer(request, refusal, now)


class Applicant:
    """A client in its first TLS handshake, of whose connection the host knows nothing yet."""

    __slots__ = ("_context", "_refused", "_request", "connection")
    connection: Connection

    def __init__(self, context: Context, request: ConnectionRequest) -> None:
        self._context = context
        self._request = request
        self._refused = False

    def handle_secured(self) -> None:
        """The listener's backlog may have filled meanwhile, so the host is asked again."""
        request = replace(self._request, address=self.connection.address, secured=True)
        self._context.events.append((partial(self._context.host.handle_request, request), False))

    def answer(self, refusal: str | None) -> None:
        channel = self.connection.tls
        assert channel is not None
        try:
            if refusal is None:
                channel.let_in()
            else:
                channel.turn_away(refusal)
        except BrokenStreamError as error:
            self.connection.give_up(error)

    def handle_refusal(self, reason: str) -> None:
        raise BrokenStreamError(f"it refused: {reason}")

    def handle_failure(self, cause: str, by_tls: bool) -> None:
        if not self._refused:
            self._refused = True
            self._context.log("info", "refused", peer=self.connection.name, cause=cause)
