"""The listener's side of the handshake: who gets a connection."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from aioucx.config.credentials import Credentials
from aioucx.engine import trust
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.engine.lifecycle.listener import Listener, Screen
from aioucx.engine.tls.channel import TlsChannel
from aioucx.engine.tls.handshakes import Handshakes
from aioucx.engine.trust import Origin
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
_USE_TLS = "Set AIOUCX_KEY_FILE to a copy of the same key file at both ends, or give both ssl="
HAS_NO_TLS = Refusal(
    RefusalCode.TLS_MISMATCH, f"it does not use TLS, and this side requires it. {_USE_TLS}"
)
REQUIRES_TLS = Refusal(
    RefusalCode.TLS_MISMATCH, f"it requires TLS, and this side does not use it. {_USE_TLS}"
)
WRONG_WORKER = Refusal(
    RefusalCode.WRONG_WORKER,
    "the packed address is that of another worker, which had this port before",
)
SCREEN_FAILED = Refusal(RefusalCode.SCREENED, "its listener's screen failed")
DECLINED = Refusal(RefusalCode.OTHER, "the client does not trust this server")
TRY_ANOTHER = Refusal(RefusalCode.BUSY, "another worker on its port listens instead")
REPLAYED = Refusal(RefusalCode.OTHER, "that connection is already over")

Answer = Callable[[Refusal | None, bool], None]
"""Takes a client's refusal, if any, and whether a screen has judged its address."""


@dataclass(frozen=True, slots=True)
class ConnectionRequest:
    """A client that has shown its address to be real, and waits to be let in or refused.

    Attributes:
        packed: Its parameters as they came.
    """

    peer: Parameters
    packed: bytes
    address: Address
    source: Any
    round_trip: float
    origin: Origin

    @property
    def by_packed_address(self) -> bool:
        return bool(self.peer.worker_id)


class Admission:
    """Keeps nothing, and sends no more than it received, until a client echoes its cookie.

    Attributes:
        listener: Without one, only those who have the worker's packed address get in.
        closing: Nobody does.
        lent: A standby thread stands in, so the program cannot empty a full backlog.
    """

    def __init__(
        self, context: Context, handshakes: Handshakes, key_file: Credentials | None
    ) -> None:
        self.worker_id = context.tag + context.random_bytes(WORKER_ID_SIZE - len(context.tag))
        self.listener: Listener | None = None
        self.closing = self.lent = False
        self.credentials = self._key_file = key_file  # with these, every client needs TLS
        self._handshakes = handshakes
        self._context = context
        self._cookies = Cookies(context.random_bytes, context.tag)
        self._port = context.shared_port
        self._screening: set[int] = set()  # the clients that wait for the screen, by their ids

    def listen(self, listener: Listener, credentials: Credentials | None) -> None:
        """No credentials means those of `key_file`. They outlast the listener."""
        credentials = credentials or self._key_file
        if credentials != self.credentials:
            self.credentials = credentials
            self._handshakes.reject_all(Refusal(RefusalCode.OTHER, "its listener has changed"))
        self.listener = listener
        if self._port is not None:
            self._port.set_listening(True)

    def stop_listening(self, refusal: Refusal) -> None:
        """That turns away the clients that are in their TLS handshake, too."""
        self.listener = None
        if self._port is not None:
            self._port.set_listening(False)
        self._handshakes.reject_all(self._unless_others_listen(refusal))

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
            if peer.worker_id and self._port and self._port.has_sibling(peer.worker_id[0]):
                # No good as a cookie, but its first byte takes the client to that worker.
                pointer = peer.worker_id[:1] + self._context.random_bytes(COOKIE_SIZE - 1)
                answer = handshake.pack_challenge(client_id, pointer, body[:COOKIE_SIZE])
                self._context.link.send(answer, address, source)
                return
            packed, origin = body[COOKIE_SIZE:], self._context.driver.identify(address, source)
            self._judge(ConnectionRequest(peer, packed, address, source, round_trip, origin))
            return
        else:
            cookie = self._cookies.make(address, client_id, now)
            replaced = body[:COOKIE_SIZE] if kind == datagrams.CONFIRM else b""
            answer = handshake.pack_challenge(client_id, cookie, replaced)
        if len(answer) > datagrams.HEADER_SIZE + len(body):
            raise MalformedError("a handshake without its padding")
        self._context.link.send(answer, address, source)

    def _answer(
        self, request: ConnectionRequest, refusal: Refusal | None, screened: bool = False
    ) -> None:
        """Refuse a client, or let it in if there is credit for it. Only a first answer counts.

        One that was `screened` may not move to another host.
        """
        context, client_id, now = self._context, request.peer.connection_id, self._context.now
        if (request.address, client_id) in context.by_peer:
            return
        if (verdict := self._cookies.verdict(client_id)) is None:
            verdict = refusal
            if verdict is None and not self._handshakes.make_room(now):
                cookie = self._cookies.make(request.address, client_id, now)
                wait = handshake.pack_wait(client_id, cookie, self._handshakes.finished)
                context.link.send(wait, request.address, request.source)
                return
            if verdict is None and (problem := context.admit()) is not None:
                verdict = Refusal(RefusalCode.NO_BUDGET, problem)
            self._cookies.spend(client_id, verdict or REPLAYED)
            if verdict is not None:
                self._log_refusal(request, verdict)
        if verdict is None:
            connection = self._accept(request, now)
            connection.screened = screened
            answer = handshake.pack(datagrams.ACCEPT, client_id, connection.local.pack())
        else:
            answer = verdict.pack(client_id)
        context.link.send(answer, request.address, request.source)

    def _log_refusal(self, request: ConnectionRequest, refusal: Refusal) -> None:
        """A client without a socket has most likely just given up, which needs no warning."""
        peer = format_address(request.address)
        if self._allows(request) or request.origin is Origin.NO_SOCKET:
            self._context.log("info", "refused", peer=peer, cause=refusal.text)
        else:
            cause = trust.explain("the client", request.origin)
            self._context.log("warning", trust.REFUSED_STRANGER, peer=peer, cause=cause)

    def _unless_others_listen(self, refusal: Refusal) -> Refusal:
        return TRY_ANOTHER if self._port is not None and self._port.has_listener() else refusal

    def _allows(self, request: ConnectionRequest) -> bool:
        return trust.allows(request.origin, self.credentials, self._context.config)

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
            connection.is_ours = request.origin is Origin.OURS
            context.lifecycle.handle_opened(connection, accepted=True)
            return connection
        applicant = Applicant(context, partial(self._screen, request))
        parameters = Greeting(client=request.packed, server=local.pack())
        channel = TlsChannel(context, self._handshakes, self.credentials, applicant, parameters)
        connection = Connection(context, route, local, peer, request.round_trip, now, channel)
        connection.is_ours = request.origin is Origin.OURS
        applicant.connection = connection
        self._handshakes.add(connection, now)
        return connection

    def _judge(self, request: ConnectionRequest) -> None:
        refusal = self._cookies.verdict(request.peer.connection_id) or self._refusal(request)
        if refusal is not None:
            if not (self.lent and refusal.code == RefusalCode.BACKLOG_FULL):  # else it asks again
                self._answer(request, refusal)
        elif self.credentials is None:
            self._screen(request, partial(self._answer, request))
        else:  # the screen sees only those whom TLS has accepted
            self._answer(request, None)

    def _screen(self, request: ConnectionRequest, answer: Answer) -> None:
        """Answer at once, or when the listener's screen has had its say."""
        client_id, listener = request.peer.connection_id, self.listener
        refusal = self._refusal(request)
        if refusal is not None or listener is None or listener.screen is None:
            answer(refusal, False)
        elif client_id not in self._screening:
            self._screening.add(client_id)
            screening = Screening(listener.screen, request.address)

            def go_on() -> None:
                self._screening.remove(client_id)
                if listener is self.listener:  # else the client asks again, or was turned away
                    answer(self._refusal(request) or screening.refusal, True)

            self._context.call_aside(screening.ask, go_on)

    def _refusal(self, request: ConnectionRequest) -> Refusal | None:
        """Why the worker cannot take this client now, if it cannot."""
        if not self._allows(request):
            stranger = Refusal(RefusalCode.STRANGER, trust.explain("the client", request.origin))
            return self._mismatch(request.peer) or stranger
        if request.peer.declines:
            return DECLINED
        if request.peer.worker_id not in (b"", self.worker_id):
            return WRONG_WORKER
        if self.closing:
            return CLOSING if request.by_packed_address else self._unless_others_listen(CLOSING)
        if self.listener is None and not request.by_packed_address:
            return self._unless_others_listen(NOT_LISTENING)
        if (mismatch := self._mismatch(request.peer)) is not None:
            return mismatch
        limit = self._context.config.accept_backlog
        if self.listener is None or self.listener.has_room(limit):
            return None
        text = f"its listener's backlog is full (accept_backlog={limit})"
        return Refusal(RefusalCode.BACKLOG_FULL, text)


class Screening:
    """One call of a listener's screen, which is made outside the engine."""

    def __init__(self, screen: Screen, address: Address) -> None:
        self.refusal: Refusal | None = SCREEN_FAILED
        self._screen = screen
        self._address = address

    def ask(self) -> None:
        if (reason := self._screen(self._address)) is None:
            self.refusal = None
        else:
            self.refusal = Refusal(RefusalCode.SCREENED, reason or "its listener gave no reason")


class Applicant:
    """A client in its first TLS handshake, of whose connection the driver knows nothing yet."""

    __slots__ = ("_context", "_refused", "_screen", "connection")
    connection: Connection

    def __init__(self, context: Context, screen: Callable[[Answer], None]) -> None:
        self._context = context
        self._screen = screen
        self._refused = False

    def handle_secured(self) -> None:
        self._screen(self._answer)

    def _answer(self, refusal: Refusal | None, screened: bool) -> None:
        connection, channel = self.connection, self.connection.tls
        assert channel is not None
        if connection.ended:
            return
        connection.screened = screened
        try:
            if refusal is None:
                channel.let_in()
            else:
                channel.turn_away(refusal)
        except BrokenStreamError as error:
            connection.give_up(error)

    def handle_refusal(self, refusal: Refusal) -> None:
        raise BrokenStreamError(f"it refused: {refusal.text}")

    def handle_failure(self, cause: str, by_tls: bool) -> None:
        if not self._refused:
            self._refused = True
            self._context.log("info", "refused", peer=self.connection.name, cause=cause)
