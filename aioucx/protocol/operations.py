"""Operations: what a caller waits for, and the record of pending work that `flush` reads."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol

from aioucx.errors import Error


class Waiter(Protocol):
    """Whoever waits for an operation."""

    def wake(self, operation: "Operation") -> None:
        """It is done. This must not enter the engine."""

    def has_left(self, operation: "Operation") -> bool:
        """Whether the waiting was cancelled, and the engine is about to be told."""


class Operation:
    """Something that finishes once, with or without an error.

    Attributes:
        unfinished: It is done, but its result takes calls of `collect`.
    """

    __slots__ = ("done", "error", "unfinished", "waiter")

    def __init__(self) -> None:
        self.done = self.unfinished = False
        self.error: Error | None = None
        self.waiter: Waiter | None = None

    def collect(self) -> None:
        """Take a step towards the result."""

    def evacuate(self) -> bool:
        """Take a step of a long cancellation ahead of time, and say whether there was one."""
        return False

    def finish(self, error: Error | None = None) -> None:
        if not self.done:
            self.done = True
            self.error = error
            if self.waiter is not None:
                self.waiter.wake(self)


class PendingWork:
    """Numbers an epoch's outgoing work, and tells when all that came before a point is over."""

    __slots__ = ("_last_id", "_watchers", "open")

    def __init__(self) -> None:
        self.open: OrderedDict[int, None] = OrderedDict()
        self._last_id = 0
        self._watchers: list[tuple[int, Callable[[], None]]] = []

    def enter(self) -> int:
        self._last_id += 1
        self.open[self._last_id] = None
        return self._last_id

    def retire(self, entry: int) -> None:
        self.open.pop(entry, None)
        watchers = self._watchers
        while watchers and watchers[0][0] < next(iter(self.open), self._last_id + 1):
            watchers.pop(0)[1]()

    def after_open_work(self, callback: Callable[[], None]) -> None:
        if self.open:
            self._watchers.append((self._last_id, callback))
        else:
            callback()
