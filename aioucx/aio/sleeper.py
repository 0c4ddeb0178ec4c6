"""What a waiting task awaits in place of a future, so that the scheduler can resume it directly."""

import asyncio
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any, Self

from aioucx.runtime.interrupts import interruptible


class Sleeper:
    """It follows asyncio's protocol for future-like objects, as far as one task needs that.

    A future would hand its task to the loop, which takes an iteration. Here, whoever calls `finish`
    also calls `resume`, from a callback of the loop and outside any task.
    """

    __slots__ = (
        "_asyncio_future_blocking",
        "_callback",
        "_cancel_message",
        "_context",
        "_loop",
        "is_cancelled",
        "is_done",
    )
    _context: Context

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.is_done = self.is_cancelled = self._asyncio_future_blocking = False
        self._loop = loop
        self._callback: Callable[[Any], object] | None = None

    def finish(self) -> bool:
        """Say whether it was still waiting."""
        was_waiting, self.is_done = not self.is_done, True
        return was_waiting

    def resume(self) -> None:
        """Run the task until its next wait.

        Python runs signal handlers only at calls and loops. Add none before `run`, or the task
        could lose its wake-up.
        """
        callback, self._callback = self._callback, None
        if callback is not None:
            self._context.run(callback, self)
        del callback  # or a cancelled task and its traceback would be a cycle, and keep its buffers

    # For the task.

    def __await__(self) -> Generator[Self, None, None]:
        if not self.is_done:
            self._asyncio_future_blocking = True
            yield self

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self._loop

    def add_done_callback(self, callback: Callable[[Any], object], *, context: Context) -> None:
        self._callback, self._context = callback, context
        if self.is_done:  # by a signal handler, since the `yield`
            self._loop.call_soon(self.resume)

    def cancel(self, msg: Any = None) -> bool:
        if not self.finish():
            return False
        self.is_cancelled, self._cancel_message = True, msg
        self._loop.call_soon(self.resume)
        return True

    def result(self) -> None:
        if self.is_cancelled:
            message = self._cancel_message
            raise asyncio.CancelledError() if message is None else asyncio.CancelledError(message)

    def done(self) -> bool:
        return self.is_done


interruptible(Sleeper.resume)
