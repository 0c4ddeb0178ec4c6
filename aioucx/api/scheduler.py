"""How tasks use an engine: when their sends are packed, how they wait, and when they yield."""

import asyncio
import math
from time import monotonic
from typing import TYPE_CHECKING

from aioucx.config import Config
from aioucx.engine import BATCH_SIZE, Connection, Engine, Operation, Waiter
from aioucx.errors import Error

if TYPE_CHECKING:
    from aioucx.api.host import Host

TURN_TIME = 0.001  # seconds for which calls that need not wait may keep the loop
FIRST_SLICE = 0.0001  # seconds of a turn before we ask to be told of its end
BURST_GAP = 0.0001  # seconds between two sends, up to which they belong to one burst
AUTO_POLL_TIME = 100e-6  # seconds
MAX_POLLED = 1024 * 1024  # bytes in one wait; a longer transfer gains nothing from polling
MISS_PENALTY = 4  # of a poll, against 1 for a hit
GIVE_UP_SCORE = 12
MAX_SCORE = 16
FIRST_REST = 0.001  # seconds
LONGEST_REST = 0.128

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
        "_create_future",
        "_host",
        "_loop",
        "_missed",
        "_poll_at",
        "_poll_score",
        "_poll_time",
        "_polled",
        "_rest",
        "_sleepers",
        "_stage",
        "_transmit_due",
        "_unanswered",
        "burst_ends",
        "runnable",
        "turn_ends",
        "waiter",
        "woke_at",
    )

    def __init__(self, host: "Host", loop: asyncio.AbstractEventLoop, config: Config) -> None:
        self.turn_ends = self.burst_ends = self.woke_at = 0.0
        self.runnable = 0
        self.waiter: Waiter = self
        self._host = host
        self._loop = loop
        self._create_future = loop.create_future
        self._sleepers: dict[Operation, asyncio.Future[None]] = {}
        self._stage = _FRESH
        self._transmit_due = False
        self._poll_time = AUTO_POLL_TIME if config.poll_time == "auto" else config.poll_time
        self._poll_at = 0.0 if self._poll_time else math.inf  # the end of a rest from polling
        self._poll_score = 0
        self._rest = FIRST_REST
        self._missed = False  # one poll in a turn may miss
        self._polled = 0  # bytes that polling has read
        self._unanswered = 0  # and those since the last transmit

    # Turns.

    def turn_is_over(self, now: float) -> bool:
        """Call this when the time is past `turn_ends`. It starts a turn if none is running."""
        self._host.check_caller()
        if self._stage == _WATCHED:
            return True
        if self._stage == _FRESH:
            self._stage, self.turn_ends = _UNWATCHED, now + FIRST_SLICE
        else:
            self._watch_turn(now + TURN_TIME)
        return False

    def must_pause(self) -> bool:
        now = monotonic()
        return now > self.turn_ends and self.turn_is_over(now)

    async def pause(self) -> None:
        """Let the loop run. Tasks that all keep pausing share one turn's time."""
        self.runnable += 1
        try:
            await asyncio.sleep(0)
            self._watch_turn(monotonic() + TURN_TIME / self.runnable)
        finally:
            self.runnable -= 1

    def packs(self, now: float) -> bool:
        """Whether what is sent now should wait for the end of the turn, as more will follow."""
        packed = self.runnable > 0 or now < self.burst_ends
        self.burst_ends = now + BURST_GAP
        return packed

    def request_transmit(self) -> None:
        if not (self._transmit_due or self._host.reading or self._loop.is_closed()):
            self._transmit_due = True
            self._loop.call_soon(self._end_turn)

    def note_runnable(self) -> None:
        """A task has become runnable, which polling must not keep waiting."""
        self.runnable += 1
        self._loop.call_soon(self._note_run)

    def handle_read(self, now: float) -> None:
        """The loop has found the socket readable."""
        self.woke_at, self.burst_ends, self._missed = now, 0.0, False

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
                if (failure := self._host.barrier.failure) is not None:
                    operation.finish(failure)
                    return
                future = self._sleepers[operation] = self._create_future()
                operation.waiter = self.waiter
                try:
                    if not operation.done:  # as it may be by now, with a standby thread
                        await future
                finally:
                    if self._sleepers.pop(operation, None) is None:  # `wake` has counted it
                        self.runnable -= 1
                    self._stage, self.turn_ends = _FRESH, self.woke_at + FIRST_SLICE
            if self._host.barrier.lent:
                self._host.barrier.settle()
            while operation.unfinished:
                self._host.barrier.run(operation.collect)
                if operation.unfinished and self.must_pause():
                    await self.pause()
        except BaseException as error:
            try:
                while isinstance(error, asyncio.CancelledError) and self._evacuate(operation):
                    await self.pause()
            finally:
                self._host.tidy(owner.cancel, operation)
            raise

    def wake(self, operation: Operation) -> None:
        future = self._sleepers.pop(operation, None)
        if future is None:  # its task has gone on
            return
        self.runnable += 1
        try:  # noqa: SIM105  # `suppress` costs three calls for each message
            future.set_result(None)
        except (asyncio.InvalidStateError, RuntimeError):  # cancelled, or its loop is closed
            pass

    def has_left(self, operation: Operation) -> bool:
        future = self._sleepers.get(operation)
        return future is not None and future.cancelled()

    def fail_sleepers(self, error: Error) -> None:
        for operation, future in list(self._sleepers.items()):
            if not future.done():  # the operation may be, if its `finish` was interrupted
                operation.done = operation.unfinished = False
                operation.waiter = self
                operation.finish(error)

    # Polling. Waking from sleep costs more than a round trip on loopback.

    def poll(self) -> bool:
        """Spin until a datagram has been handled, unless it is better to sleep."""
        return not self.runnable and self.woke_at >= self._poll_at and not self._poll(0.0)

    def _poll(self, until: float) -> float:
        """Return 0 for a hit and -1 to sleep. At the end of the turn, return when to give up."""
        host, now = self._host, monotonic()
        if self.runnable or self._missed or host.stopped:
            return -1
        # Misses make a poll longer. Otherwise two sleeping peers would stay asleep wherever
        # waking one takes longer than the other's poll.
        duration = self._poll_time * (1 + self._poll_score / MISS_PENALTY)
        if now > self.turn_ends and self.turn_is_over(now):
            return until or now + duration
        engine, io = host.engine, host.io
        self.burst_ends = 0.0
        if engine.dirty and not BATCH_SIZE <= self._unanswered < engine.batch_size:
            self._transmit(now)
            if engine.dirty:  # in full flow, which the loop's own turns keep going
                return -1
            now = monotonic()
        until = until or now + duration
        while not io.read():
            if not io.drained or host.stopped:  # an error, which the host looks into
                return -1
            now = monotonic()
            if self._unanswered and engine.dirty:
                self._transmit(now)
                until += monotonic() - now
            if now > until:
                self._handle_miss(now)
                return -1
            if now > self.turn_ends + AUTO_POLL_TIME and self.turn_is_over(now):
                return until
        size = io.size
        self._unanswered += size
        self._polled += size
        host.barrier.run(engine.handle_read, io.buffer, size, io.sender, io.source, now)
        if io.buffered:
            host.read_soon()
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
        barrier = self._host.barrier
        return not barrier.busy and barrier.run(operation.evacuate)

    def _watch_turn(self, ends: float) -> None:
        self._stage, self.turn_ends = _WATCHED, ends
        self.request_transmit()

    def _end_turn(self) -> None:
        self._stage, self._transmit_due, self._missed = _FRESH, False, False
        self.turn_ends = self.burst_ends = 0.0
        self.woke_at = monotonic()
        if not self._host.stopped:
            self._transmit(self.woke_at)

    def _transmit(self, now: float) -> None:
        self._unanswered = 0
        self._host.transmit(now)

    def _note_run(self) -> None:
        self.runnable -= 1
