"""The client's side of the handshake: HELLO, CHALLENGE, CONFIRM, and then ACCEPT or REJECT."""

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from aioucx.config.credentials import Credentials
from aioucx.engine import trust
from aioucx.engine.admission import HAS_NO_TLS, REQUIRES_TLS
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.engine.timers import Timeout, Timer
from aioucx.engine.tls.channel import TlsChannel
from aioucx.engine.tls.handshakes import Handshakes
from aioucx.engine.trust import Origin
from aioucx.errors import ConnectError, Error, TlsRefusedError
from aioucx.protocol.operations import Operation
from aioucx.transport.link import Address, Route, format_address
from aioucx.transport.rtt import MAX_PROBE_INTERVAL
from aioucx.wire import datagrams, handshake
from aioucx.wire.datagrams import MalformedError
from aioucx.wire.greeting import Greeting
from aioucx.wire.handshake import COOKIE_SIZE, VERSION, Parameters, Refusal, RefusalCode

FIRST_RETRY = 0.05  # seconds
LONGEST_WAIT = 2.0  # seconds between tries while a busy server says to wait
MAX_HANDSHAKES = 64  # with one address, as thousands at once drown in their own retries


class Attempt(Operation):
    """One handshake with one address. On success it has a `connection`.

    Attributes:
        nobody_listens: It failed in a way that a server's start would mend.
        crowded_out: It lost its place among the server's TLS handshakes, and may try again.
        timed_out: It failed for want of an answer.
    """

    def __init__(
        self,
        context: Context,
        route: Route,
        worker_id: bytes,
        on_done: Callable[["Attempt"], None],
        handshakes: Handshakes,
        credentials: Credentials | None,
    ) -> None:
        super().__init__()
        self.route = route
        self.local = context.parameters(route, credentials is not None, worker_id)
        self.connection: Connection | None = None
        self.nobody_listens = self.crowded_out = self.timed_out = False
        self._handshakes = handshakes
        self._credentials = credentials
        self._context = context
        self._on_done = on_done
        self._timer = Timer(self._handle_timer)
        self._timeout = Timeout(context.timers, self._handle_timeout)
        self._cookie = b""
        self._origin: Origin | None = None  # of the server, as of our last CONFIRM
        self._is_trusted = False  # likewise
        self._retry = FIRST_RETRY
        self._server_progress = 0  # as last told, while we wait for our turn
        self._asked_at = 0.0  # when the current step was first tried
        self._admitted = False

    def start(self, now: float, waited: float) -> None:
        if (problem := self._context.admit()) is not None:
            self.fail(f"this worker's {problem}")
        else:
            self._admitted, self._asked_at = True, now
            self._send(now)
            self._timeout.start(max(self._context.config.connect_timeout - waited, 0), now)

    def handle_answer(
        self, kind: int, version: int, code: int, echo: int, body: bytes, now: float
    ) -> None:
        if kind == datagrams.REJECT:
            self.handle_refusal(Refusal.unpack(code, body))
        elif self.connection is not None:
            return  # a repeat, in the TLS handshake
        elif version != VERSION:
            self.fail(f"it speaks wire version {version}, and this side version {VERSION}")
        elif kind == datagrams.ACCEPT:
            if not self._is_trusted:
                raise MalformedError("an acceptance that nothing has asked for")
            self._open(body, now)
        elif len(body) != COOKIE_SIZE:
            raise MalformedError("a challenge without a cookie")
        elif code:
            self._cookie = body
            self._handle_wait(code, now)
        elif echo == handshake.echo_of(self._cookie):  # else another worker may have let us in
            first, self._cookie = not self._cookie, body
            if first:  # a later cookie waits for the next retry, so that duplicates start no storm
                slow = 2 * (now - self._asked_at)  # a busy listener is not helped by retries
                self._retry = min(max(FIRST_RETRY, slow), MAX_PROBE_INTERVAL)
                self._asked_at = now
                self._send(now)

    def handle_refusal(self, refusal: Refusal) -> None:
        self.nobody_listens = refusal.code in (RefusalCode.NOT_LISTENING, RefusalCode.CLOSING)
        self.crowded_out = refusal.code == RefusalCode.BUSY
        self.handle_failure(f"it refused: {refusal.text}", refusal.code == RefusalCode.TLS_MISMATCH)

    def handle_secured(self) -> None:
        assert self.connection is not None and self.connection.tls is not None
        self.connection.tls.let_in()
        self.finish()

    def handle_failure(self, cause: str, by_tls: bool) -> None:
        if self.connection is not None and self.connection.ended and not (by_tls or self.done):
            self.nobody_listens = True  # the server ended in the TLS handshake, with no verdict
        self.finish((TlsRefusedError if by_tls else ConnectError)(self._explain(cause)))

    def handle_unreachable(self, errno: int, cause: str) -> None:
        self.nobody_listens = True
        self.finish(ConnectError(errno, self._explain(cause)))

    def fail(self, cause: str) -> None:
        self.handle_failure(cause, by_tls=False)

    def cancel(self) -> None:
        """Leave no connection behind."""
        self.fail("cancelled")
        if self.connection is not None:
            self.connection.abort()

    def finish(self, error: Error | None = None) -> None:
        if not self.done:
            self._timer.cancel()
            self._timeout.cancel()
            if self._admitted and self.connection is None:
                self._context.pool.dismiss()
            self._on_done(self)
            super().finish(error)
            if error is not None and self.connection is not None:
                self.connection.fail(error)

    def _explain(self, cause: str) -> str:
        return f"cannot connect to {format_address(self.route.address)}: {cause}"

    def _handle_wait(self, progress: int, now: float) -> None:
        """The server is busy with other handshakes. While those finish, we do not time out."""
        if progress != self._server_progress:
            self._server_progress = progress
            self._timeout.start(self._context.config.connect_timeout, now)
        self._retry = max(self._retry, self._longest_retry() / 4)

    def _open(self, packed: bytes, now: float) -> None:
        context, credentials, peer = self._context, self._credentials, Parameters.unpack(packed)
        rtt = now - self._asked_at
        if peer.tls != self.local.tls:
            self.handle_failure((REQUIRES_TLS if peer.tls else HAS_NO_TLS).text, by_tls=True)
            return
        channel = None
        if credentials is not None:
            parameters = Greeting(client=self.local.pack(), server=packed)
            channel = TlsChannel(context, self._handshakes, credentials, self, parameters)
        self.connection = Connection(context, self.route, self.local, peer, rtt, now, channel)
        self.connection.is_ours = self._origin is Origin.OURS
        if channel is None:
            context.lifecycle.handle_opened(self.connection, accepted=False)
            self.finish()

    def _send(self, now: float) -> None:
        self._context.timers.arm(self._timer, now + self._retry)
        if self._cookie:
            self._confirm()
        else:
            self._send_step(datagrams.HELLO, bytes(handshake.HELLO_PADDING))

    def _confirm(self) -> None:
        """Go on only with a server that we may talk to, which is asked anew at each try."""
        context, previous = self._context, self._origin
        origin = self._origin = context.driver.identify(self.route.address, self.route.source)
        self._is_trusted = trust.allows(origin, self._credentials, context.config)
        if self._is_trusted:
            self._send_step(datagrams.CONFIRM, self._cookie + self.local.pack())
        elif origin is Origin.NO_SOCKET and previous is not origin:
            self._cookie = b""  # it has most likely just closed, which a new start will show
            self._send_step(datagrams.HELLO, bytes(handshake.HELLO_PADDING))
        else:
            declining = replace(self.local, worker_id=b"", declines=True)
            self._send_step(datagrams.CONFIRM, self._cookie + declining.pack())
            self.fail(trust.explain("the server", origin, self._credentials))

    def _send_step(self, kind: int, body: bytes) -> None:
        datagram = handshake.pack(kind, self.local.connection_id, body)
        self._context.link.send(datagram, self.route.address, self.route.source)

    def _handle_timer(self, now: float) -> None:
        if self.connection is None:
            self._retry = min(2 * self._retry, self._longest_retry())
            if self._server_progress:  # the wait is no part of the round trip
                self._asked_at = now
            self._send(now)

    def _longest_retry(self) -> float:
        if not self._server_progress:
            return MAX_PROBE_INTERVAL
        spread = 1 - self.local.connection_id % 256 / 512  # so that a crowd does not come in waves
        return spread * min(LONGEST_WAIT, self._context.config.connect_timeout / 3)

    def _handle_timeout(self, now: float) -> None:
        self.timed_out = True
        problem = "its TLS handshakes made no progress" if self._server_progress else "no answer"
        if self.connection is not None:
            problem = "the TLS handshake did not finish"
        self.fail(f"{problem} within connect_timeout={self._context.config.connect_timeout:g} s")


@dataclass(slots=True)
class _Line:
    """The attempts at one address."""

    waiting: OrderedDict[Attempt, float] = field(default_factory=OrderedDict)  # and since when
    running: int = 0
    moved_at: float = -math.inf  # when one last succeeded


class Attempts:
    """A worker's unfinished attempts. Those beyond `MAX_HANDSHAKES` for an address wait in line.

    Attributes:
        running: The others, by their connection id.
    """

    def __init__(self, context: Context, handshakes: Handshakes) -> None:
        self.running: dict[int, Attempt] = {}
        self._context = context
        self._handshakes = handshakes
        self._lines: dict[Address, _Line] = {}
        self._with_room: dict[Address, None] = {}  # the lines that the timer is to move up
        self._timer = Timer(self._move_lines)

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(
        self,
        route: Route,
        worker_id: bytes,
        credentials: Credentials | None,
        since: float,
        now: float,
    ) -> Attempt:
        """A new attempt, whose `connect_timeout` began at `since`."""
        context = self._context
        attempt = Attempt(context, route, worker_id, self._remove, self._handshakes, credentials)
        line = self._lines.setdefault(route.address, _Line())
        line.waiting[attempt] = since
        self._move_up(line, now)
        return attempt

    def fail_all(self, cause: str) -> None:
        waiting = [each for line in self._lines.values() for each in line.waiting]
        for attempt in [*waiting, *self.running.values()]:
            attempt.fail(cause)

    def _move_up(self, line: _Line, now: float) -> None:
        while line.waiting and line.running < MAX_HANDSHAKES:
            attempt, since = line.waiting.popitem(last=False)
            line.running += 1
            self.running[attempt.local.connection_id] = attempt
            attempt.start(now, now - max(since, line.moved_at))  # a line that moves does not count

    def _move_lines(self, now: float) -> None:
        addresses, self._with_room = self._with_room, {}
        for address in addresses:
            if (line := self._lines.get(address)) is not None:
                self._move_up(line, now)

    def _remove(self, attempt: Attempt) -> None:
        context, address = self._context, attempt.route.address
        line = self._lines[address]
        if line.waiting.pop(attempt, None) is None:
            del self.running[attempt.local.connection_id]
            line.running -= 1
        if attempt.connection is not None and attempt.connection.is_known:
            line.moved_at = context.now
        if line.waiting:
            self._with_room[address] = None
            context.timers.arm(self._timer, context.now)
        elif not line.running:
            del self._lines[address]
            context.lifecycle.stop_if_done()
