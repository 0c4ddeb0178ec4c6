"""Notices that a simulated program hangs, though keepalives keep its loop busy."""

import asyncio
import gc
import math
from collections.abc import Iterator
from types import FrameType
from typing import Any

from aioucx.testing.hosts import Host, Internet
from aioucx.units import about_time

HANG_TIME = 15 * 60.0  # virtual seconds
LOOK_INTERVAL = 30.0

# The types that stand between an `await` and a generator, and have no attribute that leads to it.
_WRAPPERS = "async_generator_asend", "async_generator_athrow", "anext_awaitable"


class HangError(Exception):
    """A simulated program did not end. The text shows where its tasks and workers wait."""


class Watchdog:
    """Its error leaves through the loop, so the program cannot catch it."""

    def __init__(self, internet: Internet, max_time: float) -> None:
        self._internet = internet
        self._loop = internet.loop
        self._max_time = max_time
        self._active_at = internet.now
        self._ends_at = internet.now + max_time
        self._awaited: list[object] = []
        self._plan()

    def begin_cleanup(self) -> None:
        """What the program has left gets some time to end, even after `max_time`."""
        self._active_at = self._internet.now
        self._ends_at = max(self._ends_at, self._internet.now + HANG_TIME)

    def _plan(self) -> None:
        now = self._internet.now
        time_left = self._ends_at - now
        wait = time_left if 0 < time_left < LOOK_INTERVAL else LOOK_INTERVAL
        self._internet.call_at(now + wait, self._look)

    def _look(self) -> None:
        self._plan()
        now = self._internet.now
        tasks = [task for task in self._loop.pending_tasks() if _program_frame(task)]
        # A task that has run waits for another future than before, or for none.
        awaited = [task._fut_waiter for task in tasks]  # type: ignore[attr-defined]  # noqa: SLF001
        if awaited != self._awaited or None in awaited or self._has_timer(tasks):
            self._active_at, self._awaited = now, awaited
        if now >= self._ends_at:
            problem = f"the program had not ended at max_time={about_time(self._max_time)}"
        elif now - self._active_at >= HANG_TIME:
            problem = "the program hangs: no task has run or had a timer for 15 virtual minutes"
        else:
            return
        raise HangError("\n".join([problem, *self._describe(tasks)]))

    def _has_timer(self, tasks: list[asyncio.Task[Any]]) -> bool:
        return any(
            self._internet.now <= timer.when() < math.inf
            and not timer.cancelled()
            and (task is None or task.done() or task in tasks)
            for timer, task in self._loop.timers.items()
        )

    def _describe(self, tasks: list[asyncio.Task[Any]]) -> Iterator[str]:
        for task in tasks:
            frame, host = _program_frame(task), self._loop.tasks[task]
            assert frame is not None
            place = f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"
            yield f"A task{f' of {host.address}' if isinstance(host, Host) else ''} is in {place}"
        for driver in self._internet.drivers.values():
            yield str(driver.engine.inspect(driver.socket.drops, self._internet.now))


def _program_frame(task: asyncio.Task[Any]) -> FrameType | None:
    """Where in the program a task waits. One that only does aioucx's own work has no such place."""
    frames = list(_frames(task.get_coro()))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    for frame, package in zip(reversed(frames), reversed(packages), strict=True):
        if package not in ("aioucx", "asyncio"):
            return frame
    return frames[0] if frames and "aioucx" not in packages else None  # as a task of `sleep`


def _frames(awaited: Any) -> Iterator[FrameType]:
    """Those of the coroutines and async generators that wait for each other, outermost first."""
    while True:
        if type(awaited).__name__ in _WRAPPERS:
            awaited = gc.get_referents(awaited)[0]
        elif frame := getattr(awaited, "cr_frame", None):
            yield frame
            awaited = awaited.cr_await
        elif frame := getattr(awaited, "ag_frame", None):
            yield frame
            awaited = awaited.ag_await
        else:
            return
