"""The futures of `isend` and `irecv`."""

from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from functools import partial
from typing import Any, TypeVar

from aioucx.engine import Connection, Engine, Operation
from aioucx.errors import Error
from aioucx.sync.host import Host, deadline_after

_Result = TypeVar("_Result")


class Pending(Future[_Result]):
    """Waiting for its result drives the engine, and cancelling it takes its operation back."""

    def __init__(
        self,
        host: Host,
        owner: Connection | Engine,
        start: Callable[[], Operation],
        conclude: Callable[[Any], _Result],
        view: memoryview | None,
    ) -> None:
        """`conclude` turns the finished operation into the result, and then `view` is let go."""
        super().__init__()
        self._host = host
        self._watchers: set[Operation] = set()
        self._view = view
        with host.driver.lock:
            operation = host.run(start)
            self._work: tuple[Operation, Callable[[Any], _Result]] | None = operation, conclude
            self._owner = owner
            host.pending.add(self)
            operation.waiter = self
            if operation.done:
                self._settle()
            else:
                host.note_wait(operation, owner)

    def result(self, timeout: float | None = None) -> _Result:
        self._drive(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._drive(timeout)
        return super().exception(0)

    def cancel(self) -> bool:
        with self._host.driver.lock:
            if self._work is not None and not self._work[0].done:
                operation = self._work[0]
                operation.waiter = None
                self._host.tidy(self._owner.cancel, operation)
                self._end()
                if super().cancel():
                    self.set_running_or_notify_cancel()
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[_Result]], object]) -> None:
        """As `Future`'s. If it is not done yet, `fn` will run on the thread for callbacks."""
        if self.done():
            super().add_done_callback(fn)
        else:
            submit, call = self._host.callbacks.submit, super().add_done_callback
            call(lambda _: submit(partial(call, fn)))

    # For the engine and its host.

    def wake(self, operation: Operation) -> None:
        self._host.guard.post(self._settle)

    def has_left(self, operation: Operation) -> bool:
        return False

    def fail(self, error: Error) -> None:
        self._view = None  # a failed engine may still refer to it
        self._end()
        if not self.done():
            self.set_exception(copy(error))

    def _settle(self) -> None:
        if self._work is None:
            return
        operation, conclude = self._work
        while operation.needs_copy:
            self._host.guard.run(operation.collect)
        try:
            result = conclude(operation)
        except Error as error:
            self._end()
            self.set_exception(error.with_traceback(None))
        else:
            self._end()
            self.set_result(result)

    def _end(self) -> None:
        if self._work is not None:
            self._host.engine.waits.pop(self._work[0], None)
            self._work[0].waiter = None
            self._work = None
        self._host.pending.discard(self)
        if self._view is not None:
            self._view.release()
        for watcher in self._watchers:
            watcher.finish()

    def _drive(self, timeout: float | None) -> None:
        if self.done():
            return
        driver, watcher = self._host.driver, Operation()
        deadline = deadline_after(timeout and max(timeout, 0))
        try:
            with driver.lock:
                if self._work is None:
                    return
                self._watchers.add(watcher)
            driver.wait(watcher, deadline)
        finally:
            with driver.lock:
                self._watchers.discard(watcher)
