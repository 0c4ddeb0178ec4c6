"""Operations: what a caller waits for, and the record of pending work that `flush` reads."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any, Protocol

from aioucx.errors import Error

Callback = Callable[[], None]
Stage = Callable[[Callback], None]


class Waiter(Protocol):
    """Whoever waits for an operation."""

    def wake(self, operation: "Operation") -> None:
        """It is done. This must not enter the engine."""

    def has_left(self, operation: "Operation") -> bool:
        """Whether the waiting was cancelled, and the engine is about to be told."""


class Operation:
    """Something that finishes once, with or without an error.

    Attributes:
        needs_copy: It is done, but its result takes calls of `collect`.
        owner: Its connection or engine. This and the next are set only once a caller waits for it.
        since: When that wait began.
        future: For the waiter: what it wakes the caller by.
    """

    __slots__ = ("done", "error", "future", "needs_copy", "owner", "since", "waiter")
    future: Any
    owner: object
    since: float

    def __init__(self) -> None:
        self.done = self.needs_copy = False
        self.error: Error | None = None
        self.waiter: Waiter | None = None

    def collect(self) -> None:
        """Take a step towards the result."""

    def evacuate(self) -> bool:
        """Take a step of a long cancellation ahead of time, and say whether there was one."""
        return False

    def finish(self, error: Error | None = None) -> None:
        if not self.done:
            self.error = error  # first, as another thread may be looking at `done`
            self.done = True
            if self.waiter is not None:
                self.waiter.wake(self)


class EndWatch(Operation):
    """Waits for the end of a connection."""

    __slots__ = ()


class Watchers:
    """Callbacks that each wait for a rising number to reach a point."""

    __slots__ = ("_points",)

    def __init__(self) -> None:
        self._points: OrderedDict[Callback, int] | None = None  # the nearest first; never empty

    def add(self, point: int, callback: Callback) -> None:
        points = self._points
        if points is None:
            self._points = OrderedDict({callback: point})
            return
        points.pop(callback, None)
        further = list(takewhile(lambda each: each[1] > point, reversed(points.items())))
        points[callback] = point
        for each, _ in reversed(further):
            points.move_to_end(each)

    def reach(self, reached: int) -> None:
        while self._points is not None:
            callback, point = next(iter(self._points.items()))
            if point > reached:
                break
            self.forget(callback)
            callback()

    def forget(self, callback: Callback) -> None:
        if self._points is not None:
            self._points.pop(callback, None)
            if not self._points:
                self._points = None

    def clear(self) -> None:
        self._points = None


class PendingWork:
    """Numbers an epoch's outgoing work, and tells when all that came before a point is over."""

    __slots__ = ("_last_id", "_watchers", "open")

    def __init__(self) -> None:
        self.open: OrderedDict[int, None] | None = None  # never empty
        self._last_id = 0
        self._watchers = Watchers()

    def enter(self) -> int:
        self._last_id += 1
        self.open = self.open or OrderedDict()
        self.open[self._last_id] = None
        return self._last_id

    def retire(self, entry: int) -> None:
        if self.open is not None:
            self.open.pop(entry, None)
        if self.open:
            self._watchers.reach(next(iter(self.open)) - 1)
        else:
            self.open = None
            self._watchers.reach(self._last_id)

    def after_open_work(self, callback: Callback) -> None:
        if self.open:
            self._watchers.add(self._last_id, callback)
        else:
            callback()

    def forget(self, callback: Callback) -> None:
        self._watchers.forget(callback)


class Flush(Operation):
    """Waits for one stage after another. Each is a function that calls back when it is over."""

    __slots__ = ("_on_done", "_stages")

    def __init__(self, stages: Iterator[Stage], on_done: Callable[["Flush"], None]) -> None:
        super().__init__()
        self._stages = stages
        self._on_done = on_done

    def advance(self) -> None:
        stage = next(self._stages, None)
        if stage is None:
            self._on_done(self)
        else:
            stage(self.advance)
