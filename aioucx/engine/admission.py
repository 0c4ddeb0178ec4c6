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
from aioucx.wire.handshake import COOKIE_SIZE, VERSION, Parameters, Refusal, RefusalCode

WORKER_ID_SIZE = 8
NOT_LISTENING = Refusal(RefusalCode.NOT_LISTENING, "the worker there is not listening")
CLOSING = Refusal(RefusalCode.CLOSING, "the worker is closing")
HAS_NO_TLS = Refusal(RefusalCode.TLS_MISMATCH, "it does not use TLS, and this side requires it")
REQUIRES_TLS = Refusal(
    RefusalCode.TLS_MISMATCH, "it requires TLS (ssl= or key_file), and this side does not use it"
)
WRONG_WORKER = Refusal(
    RefusalCode.WRONG_WORKER,
    "the packed address is that of another worker, which had this port before",
)
REPLAYED = Refusal(RefusalCode.OTHER, "that connection is already over")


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
            answer = Refusal(RefusalCode.VERSION, reason).pack(client_id)
        elif known := self._context.by_peer.get((address, client_id)):
            accept = handshake.pack(datagrams.ACCEPT, client_id, known.local.pack())
            self._context.link.send(accept, address, source)
            return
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
            cookie = self._cookies.make(address, client_id, now)
            answer = handshake.pack(datagrams.CHALLENGE, client_id, cookie)
        if len(answer) > datagrams.HEADER_SIZE + len(body):
            raise MalformedError("a handshake without its padding")
        self._context.link.send(answer, address, source)

    def answer(
        self,
        request: ConnectionRequest,
        refusal: Refusal | None,
        now: float,
        screened: bool = False,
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
            if verdict is None and (problem := context.admit()) is not None:
                verdict = Refusal(RefusalCode.NO_BUDGET, problem)
            self._cookies.spend(client_id, verdict or REPLAYED)
            if verdict is not None:
                context.log(
                    "info", "refused", peer=format_address(request.address), cause=verdict.text
                )
        if verdict is None:
            connection = self._accept(request, now)
            connection.screened = screened
            answer = handshake.pack(datagrams.ACCEPT, client_id, connection.local.pack())
        else:
            answer = verdict.pack(client_id)
        context.link.send(answer, request.address, request.source)

    def _mismatch(self, peer: Parameters) -> Refusal | None:
        if peer.tls:
            return HAS_NO_TLS if self.credentials is None else None
        return None if self.credentials is None else REQUIRES_TLS

    def _accept(self, request: ConnectionRequest, now: float) -> Connection:
        context, peer = self._context, request.peer
        route = context.link.route(request.address, request.source)
        local = context.parameters(route, tls=self.credentials is not None)
        if self.credentials is None:
            connection = Connection(context, route, local, peer, request.round_trip, now)
            context.announce(connection, accepted=True)
            return connection
        applicant = Applicant(context, request)
        parameters = Greeting(client=request.packed, server=local.pack())
        channel = TlsChannel(context, self._handshakes, self.credentials, applicant, parameters)
        connection = Connection(context, route, local, peer, request.round_trip, now, channel)
        applicant.connection = connection
        self._handshakes.add(connection, now)
        return connection

    def _handle_request(self, request: ConnectionRequest, now: float) -> None:
        refusal = self._cookies.verdict(request.peer.connection_id)
        if request.peer.worker_id not in (b"", self.worker_id):
            refusal = WRONG_WORKER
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

    def answer(self, refusal: Refusal | None) -> None:
        channel = self.connection.tls
        assert channel is not None
        try:
            if refusal is None:
                channel.let_in()
            else:
                channel.turn_away(refusal)
        except BrokenStreamError as error:
            self.connection.give_up(error)

    def handle_refusal(self, refusal: Refusal) -> None:
        raise BrokenStreamError(f"it refused: {refusal.text}")

    def handle_failure(self, cause: str, by_tls: bool) -> None:
        if not self._refused:
            self._refused = True
            self._context.log("info", "refused", peer=self.connection.name, cause=cause)
