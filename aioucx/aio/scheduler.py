"""The path of every message on an event loop: sending, waiting, reading, and yielding in time."""

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING, Any, TypeVar

from aioucx.aio.sleeper import Sleeper
from aioucx.base import arguments
from aioucx.base.message import Message
from aioucx.base.steps import Steps
from aioucx.config import Config
from aioucx.engine import (
    ALL_BITS,
    BATCH_SIZE,
    HELD_UP,
    NOT_SENT,
    SENT,
    TAG_CHANNEL,
    Buffer,
    Connection,
    Engine,
    Operation,
    Receive,
    Waiter,
)
from aioucx.errors import Error
from aioucx.runtime.driver import BURST_GAP, BUSY_TIME
from aioucx.runtime.polling import AUTO_POLL_TIME, Polling
from aioucx.runtime.pump import ALL

if TYPE_CHECKING:
    from aioucx.aio.driver import LoopDriver
    from aioucx.aio.endpoint import Endpoint

_Result = TypeVar("_Result")
_MESSAGE = Message  # declared as a type, so that compiled code can make one without a call
_ALL_BITS = ALL_BITS

UNWATCHED_TIME = 0.0001  # seconds of a slice before we ask to be told of its end
LONE_READS = 15  # after a wake-up for a single datagram, so many skip the search for a second
MAX_POLLED = 1024 * 1024  # bytes in one wait; a longer transfer gains nothing from polling

MUST_PAUSE = 3  # besides `NOT_SENT` and `SENT`: it is sent, and the slice is over

# How far a slice has come.
_FRESH = 0  # the loop has just had control
_UNWATCHED = 1  # it has only just begun
_WATCHED = 2  # `_end_slice` is scheduled, so the loop has not had control since


class Scheduler:
    """A *slice* runs from a task's first call until the loop gets control back.

    Most slices are short, and end in a wait. They cost no callback.

    Attributes:
        slice_ends: A call after this time asks `slice_is_over`, and if so awaits `pause`. It does
            that after its work, so that calls take effect in their order.
        burst_ends: A send before this time follows another, and is packed with it.
        runnable: Tasks that we know to be waiting for the loop. Sends are packed meanwhile too.
        woke_at: When the loop last called us.
        defers_sends: Whether each send is to take the long way, on which it can wait.
        waiter: Whom operations tell of their end: this, or a standby thread that stands between.
    """

    __slots__ = (
        "_clock",
        "_driver",
        "_engine",
        "_guard",
        "_heard_at",
        "_heard_before",
        "_in_callback",
        "_io",
        "_is_real",
        "_lone_reads",
        "_loop",
        "_missed",
        "_polled",
        "_polling",
        "_pump",
        "_read_due",
        "_sleepers",
        "_stage",
        "_transmit_due",
        "_unanswered",
        "_woken",
        "burst_ends",
        "defers_sends",
        "runnable",
        "slice_ends",
        "stopped",
        "waiter",
        "woke_at",
    )

    def __init__(self, driver: "LoopDriver", config: Config) -> None:
        self.slice_ends = self.burst_ends = self.woke_at = 0.0
        self.runnable = 0
        self.stopped = self.defers_sends = False
        self.waiter: Waiter = self
        self._driver = driver
        self._loop = driver.loop
        self._clock = driver.now
        self._engine = driver.engine
        self._guard = driver.guard
        self._pump = driver.pump
        self._io = driver.socket.io
        self._is_real = driver.system.is_real
        self._woken: deque[Sleeper] = deque()  # their tasks are yet to run
        self._sleepers = driver.engine.waits
        self._stage = _FRESH
        self._transmit_due = self._read_due = self._in_callback = False
        self._lone_reads = 0
        self._polling = Polling(config, driver.system.is_real)
        self._heard_at = self._heard_before = 0.0  # the last two times that datagrams were read
        self._missed = False  # one poll in a slice may miss
        self._polled = 0  # bytes that polling has read
        self._unanswered = 0  # and those since the last transmit

    # The commands of a small message.

    def send(self, connection: Connection, tag: int, data: Buffer, awaited: bool) -> int:
        """Send a message if that takes no waiting. An `awaited` call may be told to pause."""
        if self.defers_sends and awaited:
            return NOT_SENT
        guard, now = self._guard, time.monotonic() if self._is_real else self._clock()
        overdue = awaited and now > self.slice_ends and self.slice_is_over(now)
        packed = now < self.burst_ends or self.runnable > 0
        guard.enter()
        try:
            outcome = connection.try_send(tag, data, packed, now)
        except BaseException as error:
            guard.fail(repr(error))
            raise
        guard.leave()
        if outcome == NOT_SENT:
            return NOT_SENT
        if outcome == HELD_UP and awaited:
            self.read(True)
            now = self._now()
        self.burst_ends = now + BURST_GAP
        return MUST_PAUSE if overdue else SENT

    def begin_send(self, endpoint: "Endpoint", connection: Connection, data: Any, tag: Any) -> Any:
        """`Endpoint.send` as far as its first wait. Return the rest, to be awaited, if any."""
        is_plain = type(data) is bytes or type(data) is bytearray
        if is_plain and type(tag) is int and 0 <= tag <= _ALL_BITS:
            outcome = self.send(connection, tag, data, True)
        else:
            outcome = endpoint._send_inline(data, tag, True)
        if outcome == SENT:
            return None
        return self.pause() if outcome else self.run(endpoint._send([data], tag), connection)

    def begin_recv(self, endpoint: "Endpoint", connection: Connection, tag: Any, limit: int) -> Any:
        """Return the next message if it is here, or else post a receive, to `wait` for."""
        if not (tag is None or (type(tag) is int and 0 <= tag <= _ALL_BITS)):
            tag = arguments.unsigned(tag, "tag")
        guard, found = self._guard, None
        may_take = bool(connection.unread) and not self.must_pause()
        guard.enter()
        try:
            if may_take:
                found = connection.try_recv(TAG_CHANNEL, tag, limit)
            if found is None:
                mask = 0 if tag is None else _ALL_BITS
                receive = connection.recv(TAG_CHANNEL, tag or 0, mask, limit, None)
        except BaseException as error:
            guard.fail(repr(error))
            raise
        guard.leave()
        return receive if found is None else _make_message(found[1], found[0], endpoint)

    def end_recv(self, endpoint: "Endpoint", receive: Receive) -> Message[bytearray]:
        if receive.error is not None:
            endpoint._raise_error(receive.error)
        return _make_message(receive.data, receive.tag, endpoint)

    # The socket.

    def handle_readable(self) -> None:
        """The loop's callback. The tasks that a read wakes run at once, and their replies leave."""
        self._in_callback = True
        try:
            self.read(False)
            self._run_woken()
        finally:
            self._leave_callback()

    def read(self, thorough: bool) -> None:
        """Read for one iteration of the loop."""
        if self.stopped:
            return
        io, engine = self._io, self._engine
        self.woke_at = now = time.monotonic() if self._is_real else self._clock()
        self.burst_ends, self._missed = 0.0, False
        is_lone = self._lone_reads > 0 and not thorough
        reads = self._read(now, 1 if is_lone else ALL)
        if is_lone and self.runnable and not io.buffered:
            self._lone_reads -= 1  # the loop calls again if there is more
        elif reads:
            if is_lone and not (io.drained or self.stopped):
                reads += self._read(now, ALL)
            self._lone_reads = LONE_READS if reads == 1 else 0
        if reads > 1:
            self.woke_at = self._heard_at = self._heard_before = self._now()
        if io.buffered:
            self._read_soon()
        # Otherwise it can leave with what the woken tasks send.
        if engine.dirty and (self._pump.answer_due or not self.runnable) and not self.stopped:
            self._transmit(self._now())

    def _read(self, now: float, most: int) -> int:
        guard = self._guard
        guard.enter()
        try:
            reads = self._pump.read(now, most)
        except BaseException as error:
            guard.fail(repr(error))
            raise
        guard.leave()
        if reads:
            self._heard_before, self._heard_at = self._heard_at, now
        return reads

    def _read_soon(self) -> None:
        """Datagrams have left the socket, so the loop will not call us for them."""
        if self.waiter is not self:  # a standby thread cannot reach them, if the loop blocks
            while self._io.buffered and not self.stopped:
                self._read(self._now(), self._io.buffered)
        elif not self._read_due:
            self._read_due = True
            self._loop.call_soon(self._read_buffered)

    def _read_buffered(self) -> None:
        self._read_due = False
        if self._io.buffered:
            self.handle_readable()

    def _transmit(self, now: float) -> None:
        guard, self._unanswered = self._guard, 0
        guard.enter()
        try:
            self._pump.transmit(now)
        except BaseException as error:
            guard.fail(repr(error))
            raise
        guard.leave()

    # Slices.

    def slice_is_over(self, now: float) -> bool:
        """Call this when the time is past `slice_ends`. It starts a slice if none is running."""
        if self._stage != _FRESH or self._guard.lent or not self._loop.is_running():
            self._driver.check_caller()
        if self._stage == _WATCHED:
            return True
        if self._stage == _FRESH:
            self._stage, self.slice_ends = _UNWATCHED, now + UNWATCHED_TIME
        else:
            self._watch_slice(now + BUSY_TIME)
        return False

    def must_pause(self) -> bool:
        now = time.monotonic() if self._is_real else self._clock()
        return now > self.slice_ends and self.slice_is_over(now)

    async def pause(self) -> None:
        """Let the loop run. Tasks that all keep pausing share one slice's time."""
        self.runnable += 1
        try:
            await asyncio.sleep(0)
            self._watch_slice(self._now() + BUSY_TIME / self.runnable)
        finally:
            self.runnable -= 1

    def packs(self, now: float) -> bool:
        """Whether what is sent now should wait for the end of the slice, as more will follow."""
        packed = self.runnable > 0 or now < self.burst_ends
        self.burst_ends = now + BURST_GAP
        return packed

    def request_transmit(self) -> None:
        if not (self._transmit_due or self._in_callback or self._loop.is_closed()):
            self._transmit_due = True
            self._loop.call_soon(self._end_slice)

    def note_runnable(self) -> None:
        """A task has become runnable, which polling must not keep waiting."""
        self.runnable += 1
        self._loop.call_soon(self._note_run)

    # Waiting.

    async def run(self, steps: Steps[_Result], owner: Connection | Engine) -> _Result:
        """Wait for each operation of a call, and return its result."""
        try:
            operation = next(steps)
            while True:
                try:
                    await self.wait(operation, owner)
                except BaseException as error:
                    operation = steps.throw(error)
                else:
                    operation = next(steps)
        except StopIteration as stop:
            result: _Result = stop.value
            return result

    async def finish(self, steps: Steps[None] | None, owner: Connection | Engine) -> None:
        """`run` for an ending. One that a finaliser has asked for has no steps."""
        if steps is not None:
            await self.run(steps, owner)

    async def wait(self, operation: Operation, owner: Connection | Engine) -> None:
        """Return when an operation has its result. On any exception, its owner takes it back."""
        try:
            until = self._poll_for(operation, 0.0)
            while until:
                await self.pause()
                until = self._poll_for(operation, until)
            if (sleeper := self._fall_asleep(operation, owner)) is not None:
                try:
                    await sleeper
                finally:
                    self.remove_sleeper(operation)
            while (operation.needs_copy or self._guard.lent) and self._collect(operation):
                await self.pause()
        except BaseException as error:
            try:
                while isinstance(error, asyncio.CancelledError) and self._evacuate(operation):
                    await self.pause()
            finally:
                self._driver.run_cleanup(owner.cancel, operation)
            raise

    def _poll_for(self, operation: Operation, until: float) -> float:
        """Poll while that pays. Return 0, or else pause and call again with what this returns."""
        if operation.done:
            return -1.0 if not until and self.must_pause() else 0.0
        if not until and (self.runnable or self.woke_at < self._polling.rests_until):
            return 0.0
        polled_end = self._polled + MAX_POLLED
        while not operation.done and self._polled < polled_end:
            until = self._poll(until)
            if until:
                return until if until > 0 and not operation.done else 0.0
        return 0.0

    def _fall_asleep(self, operation: Operation, owner: Connection | Engine) -> Sleeper | None:
        if self._guard.failure is not None:
            operation.finish(self._guard.failure)
        if operation.done:
            return None
        sleeper = Sleeper(self._loop)
        self.add_sleeper(operation, owner, sleeper)
        if operation.done:  # as it may be by now, with a standby thread
            sleeper.finish()
        return sleeper

    def _collect(self, operation: Operation) -> bool:
        """Bring a finished operation to its result. Say whether that needs a pause first."""
        if self._guard.lent:
            self._guard.settle()
        while operation.needs_copy:
            self._guard.run(operation.collect)
            if operation.needs_copy and self.must_pause():
                return True
        return False

    def add_sleeper(
        self, operation: Operation, owner: Connection | Engine, sleeper: Sleeper
    ) -> None:
        operation.since = time.monotonic() if self._is_real else self._clock()
        operation.owner, operation.future = owner, sleeper
        self._sleepers[operation], operation.waiter = None, self.waiter

    def remove_sleeper(self, operation: Operation) -> None:
        if operation.future is None:  # `wake` has counted it
            self.runnable -= 1
        operation.future = None
        del self._sleepers[operation]
        self._stage, self.slice_ends = _FRESH, self.woke_at + UNWATCHED_TIME

    def wake(self, operation: Operation) -> None:
        if operation.future is None:  # its task has gone on
            return
        sleeper = operation.future
        if sleeper.finish():
            self._woken.append(sleeper)
            if not self._in_callback:
                self.request_transmit()
        operation.future = None
        self.runnable += 1

    def has_left(self, operation: Operation) -> bool:
        return operation.future is not None and operation.future.is_cancelled

    def fail_sleepers(self, error: Error) -> None:
        for operation in list(self._sleepers):
            # The operation may be done and its caller still asleep, if `finish` was interrupted.
            if operation.future is not None and not operation.future.done():
                operation.done = operation.needs_copy = False
                operation.waiter = self
                operation.finish(error)

    # Polling. Waking from sleep costs more than a round trip on loopback.

    def poll(self) -> bool:
        """Spin until a datagram has been handled, unless it is better to sleep."""
        return (
            not self.runnable and self.woke_at >= self._polling.rests_until and not self._poll(0.0)
        )

    def _poll(self, until: float) -> float:
        """Return 0 for a hit and -1 to sleep. At the end of the slice, return when to give up."""
        now, polling = self._now(), self._polling
        if self.runnable or self._missed or self.stopped:
            return -1
        if now - self._heard_before > polling.awake_time and not until:  # a slow conversation
            return -1
        duration = polling.duration
        if now > self.slice_ends and self.slice_is_over(now):
            return until or now + duration
        engine, io = self._engine, self._io
        self.burst_ends = 0.0
        if engine.dirty and not BATCH_SIZE <= self._unanswered < engine.batch_size:
            self._transmit(now)
            if engine.dirty:  # in full flow, which the loop's own iterations keep going
                return -1
            now = self._now()
        until = until or now + duration
        while not self._read(now, 1):
            if not io.drained or self.stopped:  # an error, which the driver looks into
                return -1
            now = self._now()
            if self._unanswered and engine.dirty:
                self._transmit(now)
                until += self._now() - now
            if now > until:
                self._missed = True
                polling.handle_miss(now)
                return -1
            if now > self.slice_ends + AUTO_POLL_TIME and self.slice_is_over(now):
                return until
        self._unanswered += io.size
        self._polled += io.size
        if io.buffered:
            self._read_soon()
        if polling.score:
            polling.handle_hit()
        return 0

    def _now(self) -> float:
        """Compiled code reads the real clock without a call. For a message this is written out."""
        return time.monotonic() if self._is_real else self._clock()

    def _evacuate(self, operation: Operation) -> bool:
        guard = self._guard
        return not guard.busy and guard.run(operation.evacuate)

    def _watch_slice(self, ends: float) -> None:
        self._stage, self.slice_ends = _WATCHED, ends
        self.request_transmit()

    def _end_slice(self) -> None:
        """The loop has had control."""
        self._transmit_due, self._in_callback = False, True
        try:
            self._stage, self._missed, self.slice_ends, self.burst_ends = _FRESH, False, 0.0, 0.0
            self.woke_at = self._now()
            if self._engine.dirty and not self.stopped:
                self._transmit(self.woke_at)
            self._run_woken()
        finally:
            self._leave_callback()

    def _run_woken(self) -> None:
        """Those that they wake in turn wait for the next iteration, so no other task starves."""
        woken = self._woken
        if not woken:
            return
        for _ in range(len(woken)):
            sleeper = woken[0]
            sleeper.resume()  # if Ctrl-C comes first, it stays in line
            woken.popleft()
        self._stage, self._missed, self.slice_ends, self.burst_ends = _FRESH, False, 0.0, 0.0
        if self._engine.dirty and not self.stopped:
            self._transmit(self._now())

    def _leave_callback(self) -> None:
        self._in_callback = False
        if self._woken or (self._engine.dirty and not self.stopped) or self._stage == _WATCHED:
            self.request_transmit()

    def _note_run(self) -> None:
        self.runnable -= 1


def _make_message(data: Any, tag: int, endpoint: "Endpoint") -> Message[Any]:
    message: Message[Any] = _MESSAGE.__new__(_MESSAGE)  # three times as fast as calling the class
    message.data, message.tag, message.endpoint = data, tag, endpoint
    return message
