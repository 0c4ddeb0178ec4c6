"""The one way into an engine."""

import threading
from collections import deque
from collections.abc import Callable
from copy import copy
from typing import TypeVar, TypeVarTuple

from aioucx.errors import Error, PeerLostError

Event = tuple[Callable[[], object], bool]
"""A call of the driver, and whether the worker is unsound if that call does not return."""

REENTERED = (
    "a finaliser or a signal handler has interrupted aioucx, so it may only call abort, "
    "close, shutdown, cancel or try_send"
)

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class EngineGuard:
    """Runs commands one at a time, and never lets the engine go on from half of one.

    If anything is thrown inside, be it by a signal handler or a bug, the shared books may be wrong.
    So the whole worker fails: peers are told, and nothing more is acknowledged, sent or delivered.

    Attributes:
        busy: Set on entry, and cleared only by a normal exit. A finaliser or a signal handler that
            finds it set is kept out. An exception can land in our own `except` too, and leave it
            set, so the driver calls `check_at_rest` where it knows that no command is under way.
        thread: The one that is known to be allowed in.
        failure: What every command raises, once the worker has failed.
        lent: A standby thread may be at work in the engine, without passing through here.
        on_reentry: Called when a caller is kept out, so that the driver checks the mark later.
        recall: Takes the engine back from that thread, and returns what was thrown there, if any.
    """

    __slots__ = (
        "_check_caller",
        "_events",
        "_on_failure",
        "_telling",
        "busy",
        "failure",
        "lent",
        "on_reentry",
        "recall",
        "thread",
    )

    def __init__(
        self,
        events: deque[Event],
        check_caller: Callable[[], bool],
        on_failure: Callable[[Error], None],
    ) -> None:
        self.busy = self.lent = False
        self.recall: Callable[[], str | None] = lambda: None
        self.on_reentry: Callable[[], None] = _nothing
        self.thread = threading.get_ident()
        self.failure: Error | None = None
        self._events = events
        self._check_caller = check_caller
        self._on_failure: Callable[[Error], None] | None = on_failure
        self._telling = False

    def run(self, command: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Run a command, and then tell the driver what happened in it."""
        self.enter()
        try:
            result = command(*arguments)
        except BaseException as error:
            self.fail(repr(error))
            raise
        self.leave()
        return result

    def enter(self) -> None:
        """With `fail` and `leave`, this is `run` for compiled callers, whose calls stay in C."""
        if self.busy or threading.get_ident() != self.thread:
            self.admit()
        self.busy = True
        if self.lent:  # after the mark, which keeps a standby thread out from then on
            self._take_back()

    def leave(self) -> None:
        self.busy = False
        if self._events:
            self._tell_driver()

    def post(self, call: Callable[[], object]) -> None:
        """From inside a command: have this called once the command is over."""
        self._events.append((call, True))

    def settle(self) -> None:
        """Take the engine back, if it is `lent`, before looking at what happened meanwhile."""
        if not self.busy:
            self.run(_nothing)

    def admit(self) -> None:
        """Raise, unless the caller may enter."""
        belongs = threading.get_ident() == self.thread or self._check_caller()
        if self.failure is not None:
            raise copy(self.fail("an interrupt"))
        if self.busy:
            self.on_reentry()
            raise RuntimeError(REENTERED)
        if belongs:
            self.thread = threading.get_ident()

    def check_at_rest(self) -> None:
        if self.busy:
            self.fail("an interrupt")

    def fail(self, cause: str) -> Error:
        self.busy, self.thread = True, 0  # no thread's, as a command may yet return normally
        if self.lent:
            self.recall()
        if self.failure is None:
            self.failure = PeerLostError(
                f"the worker failed, as {cause} was raised inside aioucx: make a new worker"
            )
        if self._on_failure is not None:  # again, if this too was interrupted
            self._events.clear()
            self._on_failure(self.failure)
            self._on_failure = None
        return self.failure

    def _take_back(self) -> None:
        if (cause := self.recall()) is not None:
            raise copy(self.fail(cause))

    def _tell_driver(self) -> None:
        """Users' code runs from here, where it can neither see nor leave the engine half done."""
        if self._telling:
            return
        events, vital = self._events, False
        try:
            self._telling = True
            while events:
                vital = True
                event, vital = events.popleft()
                event()
        except BaseException as error:
            if vital:
                self.fail(repr(error))
            raise
        finally:
            self._telling = False


def _nothing() -> None:
    pass
