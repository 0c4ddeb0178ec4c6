"""Starting tasks, keeping them, and letting them catch up."""

import asyncio
import contextlib
import types
import warnings
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")

ITERATIONS_TO_READ = 3  # of the loop, before a message at the socket has been acted on
_MAX_CATCH_UP_ROUNDS = 100  # for a clock that is coarse, or virtual


def spawn(
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None
) -> asyncio.Task[T]:
    """A task that begins only after its creator has recorded it, even on a loop of eager tasks."""
    return asyncio.Task(work, loop=loop or asyncio.get_running_loop())


class Tasks:
    """Background tasks. The loop alone would not keep them from the garbage collector."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}

    def __len__(self) -> int:
        return len(self._running)

    def add(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._running[task] = None
        task.add_done_callback(self._running.pop)
        return task

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.add(spawn(work))

    def start_now(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` as far as its first wait at once, as Python 3.12's eager tasks do."""
        with contextlib.suppress(StopIteration):
            self.start(_finish(work, work.send(None)))

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def join(self, seconds: float | None = None) -> int:
        """Wait for those that run now, and count how many of them outlast the time."""
        if not self._running:
            return 0
        _, unfinished = await asyncio.wait([*self._running], timeout=seconds)
        return len(unfinished)


async def _finish(work: Coroutine[Any, Any, None], awaited: object) -> None:
    with contextlib.suppress(StopIteration):
        while True:
            try:
                await _pass_to_task(awaited)
            except BaseException as error:
                awaited = work.throw(error)
            else:
                awaited = work.send(None)


@types.coroutine
def _pass_to_task(awaited: object) -> Generator[object, None, None]:
    yield awaited


async def catch_up(count_read: Callable[[], int], seconds: float) -> None:
    """Let readers take what came while the loop was busy, until they rest or the time is up."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    for _ in range(_MAX_CATCH_UP_ROUNDS):
        before = count_read()
        for _ in range(ITERATIONS_TO_READ):
            await asyncio.sleep(0)
        if count_read() == before or loop.time() > deadline:
            return


def from_finaliser(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Run a callback on its loop. A finaliser may be on any thread, and may outlast the loop."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


def warn_unclosed(dropped: object) -> None:
    warnings.warn(f"unclosed {dropped!r}", ResourceWarning, stacklevel=2)
