"""The path of every message on an event loop: sending, waiting, reading, and yielding in time."""

import asyncio
import math
import time
from typing import TYPE_CHECKING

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
    Whole,
)
from aioucx.errors import Error
from aioucx.progress.pump import READ_COST

if TYPE_CHECKING:
    from aioucx.api.host import Host

TURN_TIME = 0.001  # seconds for which calls that need not wait may keep the loop
FIRST_SLICE = 0.0001  # seconds of a turn before we ask to be told of its end
BURST_GAP = 0.0001  # seconds between two sends, up to which they belong to one burst
READ_TIME = 0.0005  # seconds of reading in one loop turn
CLOCK_INTERVAL = 32 * 1024  # bytes read, with their `READ_COST`, between looks at the clock
LONE_READS = 15  # after a wake-up for a single datagram, so many skip the search for a second
AUTO_POLL_TIME = 100e-6  # seconds
AWAKE_TIME = 0.0005  # seconds of silence after which a peer sleeps, and answers too late for that
MAX_POLLED = 1024 * 1024  # bytes in one wait; a longer transfer gains nothing from polling
MISS_PENALTY = 4  # of a poll, against 1 for a hit
GIVE_UP_SCORE = 12
MAX_SCORE = 16
FIRST_REST = 0.001  # seconds
LONGEST_REST = 0.128

MUST_PAUSE = 3  # besides `NOT_SENT` and `SENT`: it is sent, and the turn is over

# How far a turn has come.
_FRESH = 0  # the loop has just had control
_UNWATCHED = 1  # in its first slice
_WATCHED = 2  # `_end_turn` is scheduled, so the loop has not had control since


class Scheduler:
    """A *turn* runs from a task's first call until the loop gets control back.

    Most turns are short, and end in a wait. They cost no callback.

    Attributes:
        turn_ends: A call after this time asks `turn_is_over`, and if so awaits `pause`. It does
            that after its work, so that calls take effect in their order.
        burst_ends: A send before this time follows another, and is packed with it.
        runnable: Tasks that we know to be waiting for the loop. Sends are packed meanwhile too.
        woke_at: When the loop last called us.
        waiter: Whom operations tell of their end: this, or a standby thread that stands between.
    """

    __slots__ = (
        "_awake_time",
        "_create_future",
        "_engine",
        "_guard",
        "_heard_at",
        "_host",
        "_io",
        "_lone_reads",
        "_loop",
        "_missed",
        "_poll_at",
        "_poll_score",
        "_poll_time",
        "_polled",
        "_read_due",
        "_reading",
        "_rest",
        "_sleepers",
        "_stage",
        "_transmit_due",
        "_unanswered",
        "burst_ends",
        "runnable",
        "stopped",
        "turn_ends",
        "waiter",
        "woke_at",
    )

    def __init__(self, host: "Host", config: Config) -> None:
        self.turn_ends = self.burst_ends = self.woke_at = 0.0
        self.runnable = 0
        self.stopped = False
        self.waiter: Waiter = self
        self._host = host
        self._loop = host.loop
        self._engine = host.engine
        self._guard = host.guard
        self._io = host.io
        self._create_future = host.loop.create_future
        self._sleepers = host.engine.waits
        self._stage = _FRESH
        self._transmit_due = self._read_due = self._reading = False
        self._lone_reads = 0
        self._poll_time = AUTO_POLL_TIME if config.poll_time == "auto" else config.poll_time
        self._poll_at = 0.0 if self._poll_time else math.inf  # the end of a rest from polling
        self._awake_time = AWAKE_TIME if config.poll_time == "auto" else math.inf
        self._heard_at = 0.0
        self._poll_score = 0
        self._rest = FIRST_REST
        self._missed = False  # one poll in a turn may miss
        self._polled = 0  # bytes that polling has read
        self._unanswered = 0  # and those since the last transmit

    # The commands of a small message.

    def send(self, connection: Connection, tag: int, data: Buffer, awaited: bool) -> int:
        """Send a message if that takes no waiting. An `awaited` call may be told to pause."""
        guard, now = self._guard, time.monotonic()
        overdue = awaited and now > self.turn_ends and self.turn_is_over(now)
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
            now = time.monotonic()
        self.burst_ends = now + BURST_GAP
        return MUST_PAUSE if overdue else SENT

    def recv(self, connection: Connection, tag: int | None, limit: int) -> Whole | Receive:
        """Take the next message if it is here, or else post a receive, to `wait` for."""
        guard, found = self._guard, None
        may_take = bool(connection.unread) and not self.must_pause()
        guard.enter()
        try:
            if may_take:
                found = connection.try_recv(TAG_CHANNEL, tag, limit)
            if found is None:
                mask = 0 if tag is None else ALL_BITS
                receive = connection.recv(TAG_CHANNEL, tag or 0, mask, limit, None)
        except BaseException as error:
            guard.fail(repr(error))
            raise
        guard.leave()
        return receive if found is None else found

    # The socket.

    def read(self, thorough: bool = False) -> bool:
        """Read for one loop turn, and say whether that emptied the socket."""
        if self.stopped:
            return True
        io, engine = self._io, self._engine
        self.woke_at = now = time.monotonic()
        self.burst_ends, self._missed, self._reading = 0.0, False, True
        until, reads, cost, clocked, answer_due = now + READ_TIME, 0, 0, 0, False
        try:
            while io.read():
                answer_due = self._handle_read(now)
                reads += 1
                if io.drained or self.stopped:
                    break
                if self._lone_reads and self.runnable and not (thorough or io.buffered):
                    self._lone_reads -= 1  # the loop calls again if there is more
                    break
                cost += io.size + READ_COST
                if cost - clocked >= CLOCK_INTERVAL:
                    self.woke_at = now = time.monotonic()
                    if now > until:
                        break
                    if cost >= engine.batch_size:
                        cost = 0
                        self._transmit(now)
                    clocked = cost
            else:
                self._lone_reads = LONE_READS if reads == 1 else 0 if reads else self._lone_reads
            if io.buffered:
                self._read_soon()
            if engine.dirty and (answer_due or not self.runnable) and not self.stopped:
                self._transmit(time.monotonic())
        finally:
            self._reading = False
            if engine.dirty:  # it can leave with what the woken tasks send
                self.request_transmit()
        return io.drained

    def _handle_read(self, now: float) -> bool:
        guard, io, self._heard_at = self._guard, self._io, now
        guard.enter()
        try:
            answer_due = self._engine.handle_read(io.buffer, io.size, io.sender, io.source, now)
        except BaseException as error:
            guard.fail(repr(error))
            raise
        guard.leave()
        return answer_due

    def _read_soon(self) -> None:
        """Datagrams have left the socket, so the loop will not call us for them."""
        if self.waiter is not self:  # a standby thread cannot reach them, if the loop blocks
            while self._io.buffered and self._io.read():
                self._handle_read(time.monotonic())
        elif not self._read_due:
            self._read_due = True
            self._loop.call_soon(self._read_buffered)

    def _read_buffered(self) -> None:
        self._read_due = False
        if self._io.buffered:
            self.read()

    def _transmit(self, now: float) -> None:
        guard, self._unanswered = self._guard, 0
        guard.enter()
        try:
            self._io.cork()
            try:
                self._engine.transmit(now)
            finally:
                self._io.uncork()
        except BaseException as error:
            guard.fail(repr(error))
            raise
        guard.leave()

    # Turns.

    def turn_is_over(self, now: float) -> bool:
        """Call this when the time is past `turn_ends`. It starts a turn if none is running."""
        if self._stage != _FRESH or self._guard.lent or not self._loop.is_running():
            self._host.check_caller()
        if self._stage == _WATCHED:
            return True
        if self._stage == _FRESH:
            self._stage, self.turn_ends = _UNWATCHED, now + FIRST_SLICE
        else:
            self._watch_turn(now + TURN_TIME)
        return False

    def must_pause(self) -> bool:
        now = time.monotonic()
        return now > self.turn_ends and self.turn_is_over(now)

    async def pause(self) -> None:
        """Let the loop run. Tasks that all keep pausing share one turn's time."""
        self.runnable += 1
        try:
            await asyncio.sleep(0)
            self._watch_turn(time.monotonic() + TURN_TIME / self.runnable)
        finally:
            self.runnable -= 1

    def packs(self, now: float) -> bool:
        """Whether what is sent now should wait for the end of the turn, as more will follow."""
        packed = self.runnable > 0 or now < self.burst_ends
        self.burst_ends = now + BURST_GAP
        return packed

    def request_transmit(self) -> None:
        if not (self._transmit_due or self._reading or self._loop.is_closed()):
            self._transmit_due = True
            self._loop.call_soon(self._end_turn)

    def note_runnable(self) -> None:
        """A task has become runnable, which polling must not keep waiting."""
        self.runnable += 1
        self._loop.call_soon(self._note_run)

    # Waiting.

    async def wait(self, operation: Operation, owner: Connection | Engine) -> None:
        """Return when an operation has its result. On any exception, its owner takes it back."""
        try:
            if operation.done:
                if self.must_pause():
                    await self.pause()
            elif not self.runnable and self.woke_at >= self._poll_at:
                polled_end, until = self._polled + MAX_POLLED, 0.0
                while not operation.done and self._polled < polled_end:
                    until = self._poll(until)
                    if until < 0:
                        break
                    if until and not operation.done:
                        await self.pause()
            if not operation.done:
                if (failure := self._guard.failure) is not None:
                    operation.finish(failure)
                    return
                operation.owner, operation.since = owner, time.monotonic()
                future = operation.future = self._create_future()
                self._sleepers[operation], operation.waiter = None, self.waiter
                try:
                    if not operation.done:  # as it may be by now, with a standby thread
                        await future
                finally:
                    if operation.future is None:  # `wake` has counted it
                        self.runnable -= 1
                    operation.future = None
                    del self._sleepers[operation]
                    self._stage, self.turn_ends = _FRESH, self.woke_at + FIRST_SLICE
            if self._guard.lent:
                self._guard.settle()
            while operation.needs_copy:
                self._guard.run(operation.collect)
                if operation.needs_copy and self.must_pause():
                    await self.pause()
        except BaseException as error:
            try:
                while isinstance(error, asyncio.CancelledError) and self._evacuate(operation):
                    await self.pause()
            finally:
                self._host.tidy(owner.cancel, operation)
            raise

    def wake(self, operation: Operation) -> None:
        if operation.future is None:  # its task has gone on
            return
        try:  # noqa: SIM105  # `suppress` costs three calls for each message
            operation.future.set_result(None)
        except (asyncio.InvalidStateError, RuntimeError):  # cancelled, or its loop is closed
            pass
        operation.future = None
        self.runnable += 1

    def has_left(self, operation: Operation) -> bool:
        return operation.future is not None and operation.future.cancelled()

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
        return not self.runnable and self.woke_at >= self._poll_at and not self._poll(0.0)

    def _poll(self, until: float) -> float:
        """Return 0 for a hit and -1 to sleep. At the end of the turn, return when to give up."""
        now = time.monotonic()
        if self.runnable or self._missed or self.stopped:
            return -1
        if now - self._heard_at > self._awake_time and not until:
            return -1
        # Misses make a poll longer. Otherwise two sleeping peers would stay asleep wherever
        # waking one takes longer than the other's poll.
        duration = self._poll_time * (1 + self._poll_score / MISS_PENALTY)
        if now > self.turn_ends and self.turn_is_over(now):
            return until or now + duration
        engine, io = self._engine, self._io
        self.burst_ends = 0.0
        if engine.dirty and not BATCH_SIZE <= self._unanswered < engine.batch_size:
            self._transmit(now)
            if engine.dirty:  # in full flow, which the loop's own turns keep going
                return -1
            now = time.monotonic()
        until = until or now + duration
        while not io.read():
            if not io.drained or self.stopped:  # an error, which the host looks into
                return -1
            now = time.monotonic()
            if self._unanswered and engine.dirty:
                self._transmit(now)
                until += time.monotonic() - now
            if now > until:
                self._handle_miss(now)
                return -1
            if now > self.turn_ends + AUTO_POLL_TIME and self.turn_is_over(now):
                return until
        self._unanswered += io.size
        self._polled += io.size
        self._handle_read(now)
        if io.buffered:
            self._read_soon()
        if self._poll_score:
            self._poll_score -= 1
            if not self._poll_score:
                self._rest = FIRST_REST
        return 0

    def _handle_miss(self, now: float) -> None:
        """Rest if polls keep missing: short of cores, they take the time that the peer needs."""
        self._missed = True
        self._poll_score = min(self._poll_score + MISS_PENALTY, MAX_SCORE)
        if self._poll_score >= GIVE_UP_SCORE:
            self._poll_at = now + self._rest
            self._rest = min(2 * self._rest, LONGEST_REST)

    def _evacuate(self, operation: Operation) -> bool:
        guard = self._guard
        return not guard.busy and guard.run(operation.evacuate)

    def _watch_turn(self, ends: float) -> None:
        self._stage, self.turn_ends = _WATCHED, ends
        self.request_transmit()

    def _end_turn(self) -> None:
        self._stage, self._transmit_due, self._missed = _FRESH, False, False
        self.turn_ends = self.burst_ends = 0.0
        self.woke_at = time.monotonic()
        if not self.stopped:
            self._transmit(self.woke_at)

    def _note_run(self) -> None:
        self.runnable -= 1
