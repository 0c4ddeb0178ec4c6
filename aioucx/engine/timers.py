"""All of a worker's timers, behind one deadline."""

import math
from collections.abc import Callable
from heapq import heappop, heappush

MAX_FIRED = 128  # in one call, to keep a loop turn short
FIRST_COMPACTION = 1024  # entries


class Timer:
    """Its callback gets the time, and how late that is."""

    __slots__ = ("at", "callback")

    def __init__(self, callback: Callable[[float, float], None]) -> None:
        self.at = math.inf
        self.callback: Callable[[float, float], None] | None = callback

    def cancel(self) -> None:
        """For good."""
        self.at, self.callback = -math.inf, None


class Timers:
    """A timer only ever moves earlier, since most deadlines are put off again before they come.

    So a callback may find nothing due, and must arm its timer again for what is left. Deadlines
    that need not be exact are rounded by their owners, and then share one place in the heap.
    """

    __slots__ = ("_compact_at", "_due", "_entries", "_heap", "_set_deadline")

    def __init__(self, set_deadline: Callable[[float], None]) -> None:
        self._heap: list[float] = []
        self._due: dict[float, list[Timer]] = {}  # some have moved on since
        self._entries = 0  # made since the last compaction, or left by it
        self._compact_at = FIRST_COMPACTION
        self._set_deadline = set_deadline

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
        left, at = MAX_FIRED, self.deadline
        while at <= now and left:
            timers = self._due[at]
            first = timers[:left]
            del timers[:left]
            left -= len(first)
            for timer in first:
                if timer.at == at and timer.callback is not None:
                    timer.at = math.inf
                    timer.callback(now, now - at)
            at = self.deadline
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
