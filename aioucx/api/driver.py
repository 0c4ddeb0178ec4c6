"""Lets tasks use an engine: coalesces their sends, polls while they wait, and makes them yield."""

import asyncio
import contextlib
import contextvars
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from aioucx.api.polling import AUTO_POLL_TIME, Polling
from aioucx.api.reactor import Reactor
from aioucx.engine.connection import Connection
from aioucx.engine.engine import Engine
from aioucx.errors import ForkedError
from aioucx.net.udp import UdpSocket
from aioucx.protocol.operations import Operation

TURN_TIME = 0.001  # seconds for which calls that need not wait may keep the loop
EARLY_PAUSE = 0.0001  # seconds by which a send ends its turn early, while the peer is busy anyway
LARGEST_BATCH = 440 * 1024  # bytes: within one run of the largest datagrams, and the sender's queue
MAX_POLLED = 1024 * 1024  # bytes in one wait; a longer transfer gains nothing from polling
BATCH_SIZE = 16 * 1024  # bytes to a datagram in a burst: more would leave the peer idle meanwhile


class Driver:
    """A *turn* runs from a task's first call until the loop gets control back.

    Every call asks `must_pause`, which the hot paths spell out, and if so awaits `pause`. It does
    that after its work, so that calls take effect in their order.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, socket: UdpSocket, engine: Engine) -> None:
        self.loop = loop
        self.socket = socket
        self.engine = engine
        self.reactor = Reactor(loop, socket, engine)
        self.task_context = contextvars.copy_context()
        self.turn_ends = self.sending_ends = 0.0
        self.runnable = 0  # tasks that we know to be waiting for the loop
        self.packing: Connection | None = None  # it has a transmit coming in this turn
        self._dirty = engine.context.dirty
        self._polling = Polling(engine.context.config)
        self._in_turn = self._end_scheduled = self._in_burst = self.forked = False
        self._poll_cut_short = False
        self._poll_until = 0.0  # of a poll that the end of the turn interrupted
        self._missed = False  # one poll in a turn may miss
        self._polled = 0  # bytes that polling has read
        self._unanswered = 0  # and those since the last transmit

    def check_caller(self) -> None:
        if self.forked:
            raise ForkedError("a forked child cannot use its parent's worker or endpoints")
        if asyncio.get_running_loop() is not self.loop:
            raise RuntimeError("a worker and its endpoints belong to the loop that made them")

    def handle_fork(self) -> None:
        """In the child: let go of the parent's socket."""
        self.forked, self._in_turn = True, False
        self.turn_ends = self.sending_ends = 0.0
        self.reactor.stop(forked=True)

    def turn_is_over(self) -> bool:
        """Call this when the time is past `turn_ends`. It starts a turn if none is running."""
        if self._in_turn:
            return True
        self.check_caller()
        self._start_turn(TURN_TIME)
        return False

    def must_pause(self) -> bool:
        return monotonic() > self.turn_ends and self.turn_is_over()

    async def pause(self) -> None:
        """Let the loop run. Tasks that all keep pausing share one turn's time."""
        self.runnable += 1
        try:
            await asyncio.sleep(0)
            self._start_turn(TURN_TIME / self.runnable)
        finally:
            self.runnable -= 1

    def request_transmit(self) -> None:
        if not (self._end_scheduled or self.reactor.reading or self.loop.is_closed()):
            self._end_scheduled = True
            self.loop.call_soon(self._end_turn)

    def start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task from inside the engine, which may be running under any task's poll.

        So it must neither begin eagerly nor inherit that task's context variables.
        """
        self.interrupt_polling()
        return asyncio.Task(work, loop=self.loop, context=self.task_context.copy())

    def interrupt_polling(self) -> None:
        """A task has become runnable, which polling must not keep waiting."""
        self.runnable += 1
        self.loop.call_soon(self._resume_polling)

    def dispatch(self, connection: Connection, size: int, now: float) -> None:
        """Send the first message of a burst at once, and pack those that follow in this turn."""
        if not self._in_burst:
            self._in_burst = True
            connection.transmit(now)
            return
        self._dirty[connection] = None
        self.packing = connection
        outbox = connection.session.outbox
        # Larger messages are less work for each byte, so their batches can be larger.
        if outbox.backlog >= min(BATCH_SIZE + 16 * size, LARGEST_BATCH):
            connection.transmit(now, BATCH_SIZE)
            if outbox.backlog >= BATCH_SIZE:  # it is held up, perhaps by an ACK that is here
                self.reactor.read()
                self.packing = None

    def poll(self) -> bool:
        """Spin until a datagram has been handled, unless it is better to sleep."""
        polling, engine, socket = self._polling, self.engine, self.socket
        now = monotonic()
        resumed, self._poll_cut_short = self._poll_cut_short, False
        if self.runnable or self._missed or now < polling.resume_at or self.reactor.stopped:
            return False
        if now > self.turn_ends and self.turn_is_over():
            self._poll_cut_short = True
            return False
        self._in_burst, self.packing = False, None
        if self._dirty and not BATCH_SIZE <= self._unanswered < self.reactor.batch_size:
            self._transmit(now)
            if self._dirty:  # in full flow, which the loop's own turns keep going
                return False
            now = monotonic()
        until = self._poll_until if resumed and self._poll_until else now + polling.duration
        self._poll_until = 0.0
        while True:
            try:
                size, address = socket.read_into(engine.buffer)
            except BlockingIOError:
                now = monotonic()
                if self._dirty:
                    self._transmit(now)
                    until += monotonic() - now
                if now > until:
                    polling.handle_miss(now)
                    self._missed = True
                    return False
                if now > self.turn_ends + AUTO_POLL_TIME:
                    self._poll_cut_short, self._poll_until = True, until
                    return False
            except OSError:
                self.reactor.handle_socket_error()
                return False
            else:
                engine.handle_read(size, address, socket.source, now)
                self._unanswered += size
                self._polled += size
                if polling.score:
                    polling.handle_hit()
                return True

    async def wait(self, operation: Operation) -> None:
        """Return when the operation is done. If it is soon, that takes no future."""
        if self.must_pause() and operation.done:
            await self.pause()
        polled_end = self._polled + MAX_POLLED
        while not operation.done:
            if self._polled < polled_end:
                if self.poll() or operation.done:
                    continue
                if self._poll_cut_short:
                    await self.pause()
                    continue
            operation.waiter = sleeper = _Sleeper(self)
            try:
                await sleeper.future
            finally:
                operation.waiter = None
                self.runnable -= sleeper.woken

    def _start_turn(self, duration: float) -> None:
        self._in_turn, self.turn_ends = True, monotonic() + duration
        self.sending_ends = self.turn_ends - EARLY_PAUSE * duration / TURN_TIME
        self.request_transmit()

    def _end_turn(self) -> None:
        self._in_turn = self._end_scheduled = self._in_burst = self._missed = False
        self.turn_ends = self.sending_ends = 0.0
        self._transmit(monotonic())

    def _transmit(self, now: float) -> None:
        self._unanswered, self.packing = 0, None
        self.engine.transmit(now)

    def _resume_polling(self) -> None:
        self.runnable -= 1


class _Sleeper:
    """A task that waits for an operation."""

    __slots__ = ("_driver", "future", "woken")

    def __init__(self, driver: Driver) -> None:
        self.future: asyncio.Future[None] = driver.loop.create_future()
        self.woken = False
        self._driver = driver

    def wake(self) -> None:
        self.woken = True
        self._driver.runnable += 1
        with contextlib.suppress(asyncio.InvalidStateError):  # cancelled
            self.future.set_result(None)

    def has_left(self) -> bool:
        return self.future.cancelled()
