"""With `progress="thread"`, a standby thread borrows a worker's engine while the loop is away.

The loop takes no lock for its commands. It marks the guard `busy` and then looks at `lent`; the
thread marks it `lent` and then looks at `busy`. So at least one sees the other's mark. The thread
then backs off, or the loop waits for the end of the thread's round and takes the engine back.
"""

import math
import threading
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

from aioucx.engine import Event, Operation
from aioucx.runtime.pump import Pump
from aioucx.runtime.standby import STEP_IN_TIME, Rest, Standby

if TYPE_CHECKING:
    from aioucx.aio.driver import LoopDriver

# Each look takes the GIL from a loop that is busy, so looks that find one grow rarer.
LONGEST_PAUSE = 0.02  # seconds


class Loan:
    """It keeps for the loop what only the loop may do, such as running the program's code."""

    def __init__(self, driver: "LoopDriver") -> None:
        self.standby = Standby(driver.name, driver.socket.fileno(), self._stand_in)
        self.pump = Pump(driver.engine, driver.socket, driver.socket.add_reader(), driver.now)
        self._driver = driver
        self._lock = threading.RLock()  # held for each round of the thread
        self._borrowed = self._ended = False
        self._events: deque[Event] = deque()  # of this round
        self._kept: list[Event] = []  # for the loop
        self._called = False  # the loop has been asked to catch up, and has not yet
        self._borrowed_at = self._recalled_at = 0.0
        self._loop_seen_at: float | None = None
        self._pause = STEP_IN_TIME
        self._failure: str | None = None

    def start(self) -> None:
        self._driver.guard.recall = self._recall
        self._driver.scheduler.waiter = self
        if not self.standby.start():
            self._driver.deliver_at_once()

    def end(self) -> None:
        self._ended = True
        if self._driver.forked:  # so it has no thread
            self.standby.close()
        else:
            self.standby.join()

    # As the operations' waiter, on either thread.

    def wake(self, operation: Operation) -> None:
        if threading.get_ident() != self.standby.ident:
            self._driver.scheduler.wake(operation)
        else:
            self._events.append((partial(self._driver.scheduler.wake, operation), True))

    def has_left(self, operation: Operation) -> bool:
        return self._driver.scheduler.has_left(operation)

    # On the loop.

    def _recall(self) -> str | None:
        driver = self._driver
        with self._lock:
            if self._borrowed:
                self._borrowed = driver.guard.lent = False
                self._recalled_at, self._loop_seen_at = driver.now(), None
                if self._recalled_at - self._borrowed_at >= STEP_IN_TIME:
                    self._pause = STEP_IN_TIME
                driver.engine.take_back(self._kept)
                self._kept.clear()
                self.standby.wake()
                driver.set_deadline(driver.engine.deadline)
                if driver.engine.dirty:
                    driver.request_transmit()
        return self._failure

    def _catch_up(self) -> None:
        self._called = False
        self._driver.engine.serve_postponed()

    # On the thread.

    def _stand_in(self) -> Rest | None:
        driver = self._driver
        if self._ended or self._failure or driver.loop.is_closed():
            return None
        now, woke_at = driver.now(), driver.scheduler.woke_at
        if not self._borrowed:
            if now - max(woke_at, self._recalled_at) < STEP_IN_TIME or not self._borrow(now):
                pause, self._pause = self._pause, min(2 * self._pause, LONGEST_PAUSE)
                return pause, False
        elif driver.guard.busy:  # the loop waits for the lock
            return STEP_IN_TIME, False
        elif self._loop_seen_at != woke_at and (
            self.standby.saw_datagram or now >= driver.engine.deadline
        ):
            # A loop that is merely idle wakes for this too, and is the faster way to a task.
            self._loop_seen_at = woke_at
            return STEP_IN_TIME, False
        if not self._run_round():
            return math.inf, False
        if self._failure:
            return None
        return 0 if self.pump.has_work else driver.engine.deadline - driver.now(), True

    def _borrow(self, now: float) -> bool:
        guard = self._driver.guard
        with self._lock:
            guard.lent = True
            if guard.busy:
                guard.lent = False
                return False
            self._borrowed, self._borrowed_at = True, now
            self._driver.engine.lend(self._events)
            return True

    def _run_round(self) -> bool:
        """Say whether the engine could go on without the program."""
        driver = self._driver
        with self._lock:
            if not self._borrowed or driver.engine.needs_program:
                return False
            try:
                if self.pump.run_round():  # uvloop may have dropped its reader for that error
                    self._events.append((driver.handle_socket_error, False))
                self._keep_events()
            except BaseException as error:
                self._failure = repr(error)
            if (self._kept or self._failure or driver.engine.has_postponed) and not self._called:
                self._called = True
                driver.defer(self._catch_up)
        return True

    def _keep_events(self) -> None:
        """Only the trace is seen to here."""
        trace = self._driver.trace
        while self._events:
            call, _ = event = self._events.popleft()
            if trace is not None and call == trace.flush:
                trace.write()
                if trace.unlogged_stop is None:
                    continue
            self._kept.append(event)
