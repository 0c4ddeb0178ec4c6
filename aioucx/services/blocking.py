"""What the blocking forms are made of: an event loop in a thread, and iterators across to it."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import math
import multiprocessing.util
import os
import queue
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar

import aioucx

T = TypeVar("T")
Managed = TypeVar("Managed", bound=contextlib.AbstractAsyncContextManager[Any])

_END: Any = object()


class LoopThread:
    """Runs one client's or publisher's event loop, until that owner is closed or dropped.

    Attributes:
        cleanup: Unwinds on the loop before the thread ends, also when the program exits.
    """

    def __init__(self, owner: object, name: str) -> None:
        if _in_simulation():
            problem = f"a blocking {name} cannot run in a simulation: use the asyncio API"
            raise aioucx.UnsupportedError(problem)
        self.cleanup = contextlib.AsyncExitStack()
        self._name = name
        self._process = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._stop_requested = asyncio.Event()
        self._stopping = False
        self._lock = threading.RLock()  # so that no work is given to a loop that has ended
        self._thread = threading.Thread(target=self._run, name=f"aioucx {name}", daemon=True)
        # A child that `multiprocessing` has forked runs these, and no `atexit` hooks.
        self._finaliser = multiprocessing.util.Finalize(None, self._close_if_last, exitpriority=0)
        self._thread.start()
        weakref.finalize(owner, self._stop).atexit = False
        atexit.register(self.close)

    def submit(self, work: Coroutine[Any, Any, T]) -> "concurrent.futures.Future[T]":
        try:
            if os.getpid() != self._process:
                raise aioucx.ForkedError(f"the {self._name} belongs to the parent of this process")
            if threading.current_thread() is self._thread:
                raise RuntimeError(
                    f"a blocking call on the {self._name}'s own thread would deadlock"
                )
            with self._lock:
                if self._stopping:
                    raise self._closed()
                return asyncio.run_coroutine_threadsafe(work, self._loop)
        except Exception:
            work.close()
            raise

    def wait(self, future: "concurrent.futures.Future[T]") -> T:
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise self._closed() from None

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for its result. An exception in this thread, as from Ctrl-C, cancels it."""
        future = self.submit(work)
        try:
            return self.wait(future)
        finally:
            future.cancel()

    def enter(self, start: Callable[[], Awaitable[Managed]]) -> Managed:
        """Open what the thread is for, which `cleanup` closes. If that fails, the thread ends."""

        async def enter() -> Managed:
            opened = await start()
            await self.cleanup.enter_async_context(opened)
            return opened

        try:
            return self.run(enter())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stop()
        if os.getpid() == self._process and threading.current_thread() is not self._thread:
            self._thread.join()

    def _close_if_last(self) -> None:
        if all(each.daemon or each is threading.main_thread() for each in threading.enumerate()):
            self.close()

    def _stop(self) -> None:
        if os.getpid() == self._process:
            with self._lock:
                if not self._stopping:
                    self._stopping = True
                    self._loop.call_soon_threadsafe(self._stop_requested.set)

    def _closed(self) -> aioucx.EndpointClosedError:
        return aioucx.EndpointClosedError(f"the {self._name} is closed")

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())
        atexit.unregister(self.close)
        self._finaliser.cancel()

    async def _serve(self) -> None:
        async with self.cleanup:
            await self._stop_requested.wait()


def _in_simulation() -> bool:
    try:
        return getattr(asyncio.get_running_loop(), "is_simulated", False)
    except RuntimeError:
        return False


class BlockingReader(Generic[T]):
    """Reads an async iterator from other threads. A read that is interrupted loses nothing."""

    def __init__(self, thread: LoopThread, items: AsyncIterator[T]) -> None:
        self._thread = thread
        self._items = items
        self._lock = threading.Lock()
        self._read: concurrent.futures.Future[T] | None = None  # kept for the next, if interrupted

    def next(self, timeout: float = math.inf) -> T:
        """The next item. Raises `TimeoutError`, or `StopIteration` at the end."""
        while True:
            with self._lock:
                read = self._read = self._read or self._thread.submit(self._next())
            with contextlib.suppress(concurrent.futures.CancelledError):
                read.exception(None if timeout == math.inf else timeout)
            with self._lock:
                if self._read is read:  # or another thread has taken it
                    self._read = None
                    break
        if (item := self._thread.wait(read)) is _END:
            raise StopIteration
        return item

    def forget(self) -> None:
        """Cancel a read that was left waiting."""
        if (read := self._read) is not None:
            read.cancel()

    async def _next(self) -> T:
        item: T = await anext(self._items, _END)
        return item


async def pulled_in_thread(items: Iterator[T]) -> AsyncIterator[T]:
    """The items of an iterator that may block. It is advanced only when an item is wanted.

    It gets a thread of its own, as one of an executor would keep the program from exiting.
    """
    wanted = queue.SimpleQueue[concurrent.futures.Future[T] | None]()

    def pull() -> None:
        while (future := wanted.get()) and future.set_running_or_notify_cancel():
            try:
                future.set_result(next(items, _END))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[pull], daemon=True).start()
    try:
        while True:
            wanted.put(future := concurrent.futures.Future[T]())
            if (item := await asyncio.wrap_future(future)) is _END:
                return
            yield item
    finally:
        wanted.put(None)
