"""The futures of `isend` and `irecv`: a call whose steps the engine's events take."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from functools import partial
from typing import TypeVar

from aioucx.base.steps import Steps
from aioucx.engine import Connection, Engine, Operation
from aioucx.errors import Error
from aioucx.sync.driver import BlockingDriver

_Result = TypeVar("_Result")


class Pending(Future[_Result]):
    """Waiting for its result drives the engine, and cancelling it takes its operation back.

    A wrong argument is raised at once, by the first step. Any later error is the future's.
    """

    def __init__(
        self, driver: BlockingDriver, owner: Connection | Engine, steps: Steps[_Result]
    ) -> None:
        super().__init__()
        self._driver = driver
        self._owner = owner
        self._steps = steps
        self._watchers: set[Operation] = set()
        with driver.begin_call():
            self._operation: Operation | None = next(steps)
            driver.pending[self] = None
            self._advance()
            driver.transmit()

    def result(self, timeout: float | None = None) -> _Result:
        self._drive(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._drive(timeout)
        return super().exception(0)

    def cancel(self) -> bool:
        driver = self._driver
        if driver.is_reentered:
            driver.defer(driver.guard.post, self._cancel)
        else:
            with driver.lock:
                self._cancel()
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[_Result]], object]) -> None:
        """As `Future`'s. If it is not done yet, `fn` will run on the thread for callbacks."""
        if self.done():
            super().add_done_callback(fn)
        else:
            submit, call = self._driver.callbacks.submit, super().add_done_callback
            call(lambda _: submit(partial(call, fn)))

    # For the engine and its driver.

    def wake(self, operation: Operation) -> None:
        self._driver.guard.post(self._advance)

    def has_left(self, operation: Operation) -> bool:
        return False

    def fail(self, error: Error) -> None:
        self._end()
        if not self.done():
            self.set_exception(copy(error))

    def _advance(self) -> None:
        driver = self._driver
        while (operation := self._operation) is not None and operation.done:
            while operation.needs_copy:
                driver.guard.run(operation.collect)
            self._leave(operation)
            try:
                self._operation = next(self._steps)
            except StopIteration as stop:
                self._end()
                self.set_result(stop.value)
            except Exception as error:
                self._end()
                self.set_exception(error.with_traceback(None))
        if operation is not None:
            operation.waiter = self
            driver.note_wait(operation, self._owner)

    def _cancel(self) -> None:
        if (operation := self._operation) is not None and not operation.done:
            operation.waiter = None
            self._driver.run_cleanup(self._owner.cancel, operation)
            self._end()
            if super().cancel():
                self.set_running_or_notify_cancel()

    def _leave(self, operation: Operation) -> None:
        self._driver.engine.waits.pop(operation, None)
        operation.waiter = None

    def _end(self) -> None:
        if self._operation is not None:
            self._leave(self._operation)
            self._operation = None
        self._steps.close()
        self._driver.pending.pop(self, None)
        for watcher in self._watchers:
            watcher.finish()

    def _drive(self, timeout: float | None) -> None:
        if self.done():
            return
        driver, watcher = self._driver, Operation()
        deadline = driver.deadline_after(math.inf if timeout is None else max(timeout, 0))
        try:
            with driver.lock:
                if self._operation is None:
                    return
                self._watchers.add(watcher)
            driver.wait(watcher, None, deadline)
        finally:
            with driver.lock:
                self._watchers.discard(watcher)
