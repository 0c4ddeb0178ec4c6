"""All of a worker's timers, behind one deadline, and the protocol clock.

A `Timer` runs on real time. A `Timeout` is for judging a peer, so it runs on the protocol clock,
which leaves out the time in which our own loop stood still.
"""

import math
from collections.abc import Callable
from heapq import heappop, heappush

from aioucx.transport.work import MAX_ITEMS

STALL = 0.1  # seconds; a timer this late shows that our own loop stood still
FIRST_COMPACTION = 1024  # entries


class Timer:
    """Its callback gets the time."""

    __slots__ = ("at", "callback")

    def __init__(self, callback: Callable[[float], None]) -> None:
        self.at = math.inf
        self.callback: Callable[[float], None] | None = callback

    def cancel(self) -> None:
        """For good."""
        self.at, self.callback = -math.inf, None


class Timers:
    """A timer only ever moves earlier, since most deadlines are put off again before they come.

    So a callback may find nothing due, and must arm its timer again for what is left. Deadlines
    that need not be exact are rounded by their owners, and then share one place in the heap.
    """

    __slots__ = (
        "_compact_at",
        "_due",
        "_entries",
        "_expected_at",
        "_heap",
        "_set_deadline",
        "_stalled",
    )

    def __init__(self, set_deadline: Callable[[float], None]) -> None:
        self._heap: list[float] = []
        self._due: dict[float, list[Timer]] = {}  # some have moved on since
        self._entries = 0  # made since the last compaction, or left by it
        self._compact_at = FIRST_COMPACTION
        self._set_deadline = set_deadline
        self._expected_at = math.inf  # by when a loop that runs will have called again
        self._stalled = 0.0  # seconds in all

    @property
    def deadline(self) -> float:
        heap = self._heap
        while heap:
            at = heap[0]
            timers = self._due[at]
            while timers:
                last = timers[-1]
                if last.at == at:
                    return at
                del timers[-1]
            del self._due[heappop(heap)]
        return math.inf

    @property
    def earliest(self) -> float:
        """A time no later than `deadline`, found without changing anything."""
        return self._heap[0] if self._heap else math.inf

    def clock(self, now: float) -> float:
        """The protocol clock: the real time `now`, less all of our own stalls."""
        if now > self._expected_at + STALL:
            self._stalled += now - self._expected_at
        earliest = self.earliest
        self._expected_at = earliest if earliest > now else now
        return now - self._stalled

    def real_time(self, clock: float) -> float:
        """When the protocol clock will show this, unless our loop stands still before."""
        return clock + self._stalled

    def arm(self, timer: Timer, at: float) -> None:
        if at < timer.at:
            if self._entries >= self._compact_at:
                self._compact()
            timer.at = at
            self._entries += 1
            if (timers := self._due.get(at)) is not None:
                timers.append(timer)
                return
            self._due[at] = [timer]
            heappush(self._heap, at)
            self._set_deadline(at)

    def fire(self, now: float) -> None:
        self.clock(now)
        left, at = MAX_ITEMS, self.deadline
        while at <= now and left:
            timers = self._due[at]
            first = timers[:left]
            del timers[:left]
            left -= len(first)
            for timer in first:
                if timer.at == at and timer.callback is not None:
                    timer.at = math.inf
                    timer.callback(now)
            at = self.deadline
        self._expected_at = at if at > now else now
        self._set_deadline(at)

    def _compact(self) -> None:
        self._entries = 0
        for at, timers in list(self._due.items()):
            timers[:] = [timer for timer in timers if timer.at == at]
            self._entries += len(timers)
            if not timers:
                del self._due[at]
        self._heap[:] = sorted(self._due)
        self._compact_at = FIRST_COMPACTION + 4 * self._entries


class Timeout:
    """Calls back, with the real time, when some seconds have passed on the protocol clock."""

    __slots__ = ("_callback", "_expires_at", "_timer", "_timers")

    def __init__(self, timers: Timers, callback: Callable[[float], None]) -> None:
        self._timers = timers
        self._callback = callback
        self._expires_at = math.inf
        self._timer: Timer | None = None

    def start(self, seconds: float, now: float) -> None:
        """Start it, or start it over."""
        timers = self._timers
        self._expires_at = timers.clock(now) + seconds
        self._timer = self._timer or Timer(self._handle_timer)
        timers.arm(self._timer, timers.real_time(self._expires_at))
        timers.clock(now)  # which now expects that timer too

    def cancel(self) -> None:
        """It may be started again."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _handle_timer(self, now: float) -> None:
        assert self._timer is not None
        if now < (due_at := self._timers.real_time(self._expires_at)):
            self._timers.arm(self._timer, due_at)
        else:
            self.cancel()
            self._callback(now)
