"""All of a worker's timers, behind one deadline."""

import math
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from itertools import count

MAX_FIRED = 128  # in one call, to keep a loop turn short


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

    So a callback may find nothing due, and must arm its timer again for what is left.
    """

    def __init__(self, set_deadline: Callable[[float], None]) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = count()
        self._compact_at = 1024
        self._set_deadline = set_deadline

    @property
    def deadline(self) -> float:
        heap = self._heap
        while heap and heap[0][0] != heap[0][2].at:
            heappop(heap)
        return heap[0][0] if heap else math.inf

    @property
    def earliest(self) -> float:
        """A time no later than `deadline`, found without changing anything."""
        return self._heap[0][0] if self._heap else math.inf

    def arm(self, timer: Timer, at: float) -> None:
        if at < timer.at:
            timer.at = at
            if len(self._heap) >= self._compact_at:
                self._heap[:] = [entry for entry in self._heap if entry[0] == entry[2].at]
                heapify(self._heap)
                self._compact_at = 1024 + 2 * len(self._heap)
            heappush(self._heap, (at, next(self._order), timer))
            self._set_deadline(at)

    def fire(self, now: float) -> None:
        for _ in range(MAX_FIRED):
            if self.deadline > now:
                break
            at, _, timer = heappop(self._heap)
            timer.at = math.inf
            if timer.callback is not None:
                timer.callback(now, now - at)
        self._set_deadline(self.deadline)
