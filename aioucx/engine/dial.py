"""The client's side of the handshake: HELLO, CHALLENGE, CONFIRM, and then ACCEPT or REJECT."""

from collections.abc import Callable

from aioucx.engine.admission import CLOSING, NOT_LISTENING
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.engine.timers import Timer
from aioucx.errors import ConnectError, Error
from aioucx.protocol.operations import Operation
from aioucx.transport.link import Route, format_address
from aioucx.transport.liveness import STALL
from aioucx.transport.rtt import MAX_PROBE_INTERVAL
from aioucx.wire import datagrams, handshake
from aioucx.wire.datagrams import MalformedError
from aioucx.wire.handshake import COOKIE_SIZE, VERSION, Parameters

FIRST_RETRY = 0.05  # seconds


class Dial(Operation):
    """One attempt to connect. On success it has a `connection`.

    Attributes:
        nobody_listens: It failed in a way that a server's start would mend.
    """

    def __init__(
        self,
        context: Context,
        route: Route,
        worker_id: bytes,
        on_done: Callable[["Dial"], None],
        now: float,
    ) -> None:
        super().__init__()
        self.route = route
        self.local = context.parameters(route, worker_id)
        self.connection: Connection | None = None
        self.nobody_listens = False
        self._context = context
        self._on_done = on_done
        self._timer = Timer(self._handle_timer)
        self._expires_at = now + context.config.connect_timeout
        self._cookie = b""
        self._retry = FIRST_RETRY
        self._asked_at = now  # when the current step was first tried
        self._admitted = False

    def start(self, now: float, waited: float) -> None:
        self._expires_at = max(self._expires_at - waited, now)
        if (problem := self._context.admit()) is not None:
            self.fail(f"this worker's {problem}")
        else:
            self._admitted = True
            self._send(now)

    def handle_answer(self, kind: int, version: int, body: bytes, now: float) -> None:
        if kind == datagrams.REJECT:
            reason = handshake.unpack_reason(body)
            self.nobody_listens = reason in (NOT_LISTENING, CLOSING)
            self.fail(f"it refused: {reason}")
        elif version != VERSION:
            self.fail(f"it speaks wire version {version}, and this side version {VERSION}")
        elif kind == datagrams.ACCEPT:
            self._open(Parameters.unpack(body), now)
        elif len(body) != COOKIE_SIZE:
            raise MalformedError("a challenge without a cookie")
        else:
            first, self._cookie = not self._cookie, body
            if first:  # a later cookie waits for the next retry, so that duplicates start no storm
                slow = 2 * (now - self._asked_at)  # a busy listener is not helped by retries
                self._retry = min(max(FIRST_RETRY, slow), MAX_PROBE_INTERVAL)
                self._asked_at = now
                self._send(now)

    def fail(self, cause: str) -> None:
        self.finish(
            ConnectError(f"cannot connect to {format_address(self.route.address)}: {cause}")
        )

    def cancel(self) -> None:
        """Leave no connection behind."""
        self.fail("cancelled")
        if self.connection is not None:
            self.connection.abort()

    def finish(self, error: Error | None = None) -> None:
        if not self.done:
            self._timer.cancel()
            if self._admitted and self.connection is None:
                self._context.pool.dismiss()
            self._on_done(self)
            super().finish(error)

    def _open(self, peer: Parameters, now: float) -> None:
        if (objection := peer.objection()) is not None:
            self.fail(objection)
            return
        rtt = now - self._asked_at
        self.connection = Connection(self._context, self.route, self.local, peer, rtt, now)
        self._context.announce(self.connection, accepted=False)
        self.finish()

    def _send(self, now: float) -> None:
        kind, body = datagrams.HELLO, bytes(handshake.HELLO_PADDING)
        if self._cookie:
            kind, body = datagrams.CONFIRM, self._cookie + self.local.pack()
        datagram = handshake.pack(kind, self.local.connection_id, body)
        self._context.link.send(datagram, self.route.address, self.route.source)
        self._context.timers.arm(self._timer, min(now + self._retry, self._expires_at))

    def _handle_timer(self, now: float, late: float) -> None:
        if late > STALL:
            self._expires_at += late
        if now >= self._expires_at:
            self.fail(
                f"no answer within connect_timeout={self._context.config.connect_timeout:g} s"
            )
        else:
            self._retry = min(2 * self._retry, MAX_PROBE_INTERVAL)
            self._send(now)
