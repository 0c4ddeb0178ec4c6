"""What the ways to end a listener or a worker have in common."""

from collections.abc import Callable
from typing import NamedTuple

from aioucx.engine.context import Context
from aioucx.engine.lifecycle.jobs import Jobs
from aioucx.engine.timers import Timer
from aioucx.engine.wait import Wait

LOOK_INTERVAL = 0.01  # seconds between two looks, if nothing happens
LOOK_COST = 10e-6  # seconds of rest for each connection, so that a crowd's handlers get time


class Scope(NamedTuple):
    """What an ending needs of its worker."""

    context: Context
    jobs: Jobs
    on_done: Callable[["Ending"], None]


class Ending(Wait):
    """It looks at what is left, and acts, until nothing is. It goes on if nobody waits for it."""

    def __init__(self, scope: Scope, call: str, waits_for: str) -> None:
        super().__init__(call, waits_for)
        self._context, self._jobs, self._on_done = scope
        self._timer = Timer(self.look)
        self._rests_until = 0.0

    def look(self, now: float) -> None:
        self._context.now = now
        if self._advance(now):
            self._timer.cancel()
            self._on_done(self)
            self.finish()
        else:
            self._rests_until = now + LOOK_COST * len(self._context.connections)
            self._context.timers.arm(self._timer, max(self._rests_until, now + LOOK_INTERVAL))

    def look_soon(self) -> None:
        """A connection or a job has ended."""
        self._context.timers.arm(self._timer, max(self._rests_until, self._context.now))

    def _advance(self, now: float) -> bool:
        """Do what is due, and say whether nothing is left."""
        raise NotImplementedError


class Progress:
    """For how long a value has not changed."""

    def __init__(self) -> None:
        self._value: object = None
        self._since = 0.0

    def idle_time(self, value: object, now: float) -> float:
        if value != self._value:
            self._value, self._since = value, now
        return now - self._since

    def restart(self) -> None:
        self._value = None
