"""Runs an engine for blocking callers: one of them drives it while it waits, or else a standby.

Of several callers that wait, one *leads*: it watches the socket for all of them. The others sleep
until their operation is done, or they are to lead.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from aioucx.base import outcomes
from aioucx.base.steps import Steps
from aioucx.config import Config
from aioucx.engine import (
    REENTERED,
    Connection,
    Engine,
    Job,
    Operation,
    Wait,
)
from aioucx.errors import Error, ForkedError, UnsupportedError
from aioucx.net.udp import UdpSocket
from aioucx.runtime import interrupts, process
from aioucx.runtime.driver import FORKED, Driver, Owner
from aioucx.runtime.polling import Polling
from aioucx.runtime.standby import STEP_IN_TIME, Rest, Standby
from aioucx.runtime.system import System
from aioucx.runtime.waker import LONGEST_SLEEP, Waker
from aioucx.sync.callbacks import Callbacks
from aioucx.sync.inline import Inline
from aioucx.units import seconds_of

if TYPE_CHECKING:
    from aioucx.sync.futures import Pending

ABSENCE = 2 * LONGEST_SLEEP  # seconds after which a leader must be held up in a signal handler
REPORT_TIME = 0.05  # seconds in which a call that was woken returns

Timeout = float | str | None

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class BlockingDriver(Driver):
    """The engine's events come with `lock` held, so the program's code runs on other threads.

    Attributes:
        pending: The futures that are not done.
    """

    def __init__(self, config: Config, system: System, socket: UdpSocket, owner: Owner) -> None:
        if not system.is_real:
            socket.close()
            raise UnsupportedError("aioucx.sync cannot run in a simulation: use the asyncio API")
        self.lock: Any = threading.RLock()
        self.pending: dict[Pending[Any], None] = {}
        self.callbacks = Callbacks(self.log)
        self._leader = 0  # its thread's ident
        self._leader_sleeps = False
        self._followers: dict[Operation, threading.Lock] = {}
        self._idlers: dict[Operation, threading.Lock] = {}  # they wait, and never lead
        self._standby_rests = False  # it will not look again within `STEP_IN_TIME`
        self._polling = Polling(config, True)
        super().__init__(config, system, socket, owner)
        self.callbacks.name = f"aioucx {self.name} callbacks"
        self.inline = Inline(self)
        self.send_inline = self.inline.send
        self._waker = Waker(socket.fileno())
        self._standby = Standby(self.name, socket.fileno(), self._stand_in)
        process.add(self)
        self._has_standby = self._standby.start()
        self.delivers_at_once |= not self._has_standby

    @property
    def is_reentered(self) -> bool:
        """A caller that has another worker's lock must not wait either."""
        return self.lock._is_owned() or self._holds_another()

    def check_caller(self) -> bool:
        process.protect_from_interrupts()  # the worker may have been made on another thread
        return super().check_caller()

    def hold(self) -> AbstractContextManager[object]:
        return self.lock  # type: ignore[no-any-return]

    def begin_call(self) -> AbstractContextManager[object]:
        self.deadline_after(None)
        with self.lock:
            self.inline.keep_up()  # a caller may repeat this call in place of waiting
        return self.hold()

    def deadline_after(self, timeout: Timeout) -> float:
        """How a call that may wait begins."""
        if self.lock._is_owned():
            raise RuntimeError(REENTERED)
        if self.guard.busy:  # with another thread's command, or with one that was cut short
            with self.lock:
                self.guard.check_at_rest()
        if interrupts.pending:
            interrupts.deliver()
        return math.inf if timeout is None else self.now() + seconds_of(timeout, "timeout")

    def run_cleanup(self, command: Callable[[*_Arguments], object], *given: *_Arguments) -> None:
        if self.forked:
            return
        with self.lock:
            if self.guard.failure is not None:
                return
            if self.guard.busy:
                self.defer(command, *given)
            else:
                self.guard.run(command, *given)
                self.transmit()

    # Calls that need not wait.

    def packs(self, now: float) -> bool:
        return False

    def transmit(self) -> None:
        if self.engine.dirty and not self.stopped:
            self.guard.run(self.pump.transmit, self.now())

    # Waiting.

    def run(self, steps: Steps[_Result], owner: Connection | Engine, deadline: float) -> _Result:
        """Wait for each operation of a call, and return its result."""
        operation = None
        try:
            while True:
                with self.lock:
                    while operation is not None and operation.needs_copy:
                        self.guard.run(operation.collect)
                    operation = None  # there is no way back from here
                    operation = next(steps)
                    if done := operation.done:
                        self.inline.keep_up()
                if not (done or self.wait(operation, owner, deadline)):
                    raise TimeoutError("timed out")
        except StopIteration as stop:
            result: _Result = stop.value
            return result
        except BaseException as error:
            if operation is None:
                raise
            with self.lock:
                self.run_cleanup(owner.cancel, operation)
                try:
                    steps.throw(error)
                except StopIteration as stop:
                    result = stop.value
                    return result
            raise

    def finish(
        self, steps: Steps[None] | None, owner: Connection | Engine, timeout: Timeout
    ) -> None:
        """`run` for an ending. One that a finaliser has asked for has no steps."""
        deadline = self.now() + seconds_of(timeout, "timeout")
        try:
            if steps is not None:
                self.run(steps, owner, deadline)
        finally:
            self.join()

    def wait(
        self, operation: Operation, owner: Connection | Engine | None, deadline: float
    ) -> bool:
        """Say whether an operation is done in time. Even with no time left, look at the socket."""
        me, looked = get_ident(), False
        nested = self._leader == me  # in a signal handler, which broke into this very function
        is_idle = isinstance(operation, Wait) and operation.is_idle and self._has_standby
        try:
            if owner is not None:
                self.note_wait(operation, owner)
            while True:
                gate = None
                with self.lock:
                    if self.guard.failure is not None:
                        operation.done, operation.needs_copy = True, False
                        operation.error = self.guard.failure
                    if operation.done:
                        return True
                    now = self.now()
                    if looked and now >= deadline:
                        return False
                    looked, operation.waiter = True, self
                    wake_at = deadline
                    if self.stopped:  # an ending may yet wait for handlers
                        self.guard.run(self.engine.handle_timers, now)
                        wake_at = now if operation.done else min(deadline, self.engine.deadline)
                    if is_idle or self.stopped or (self._leader and self._leader != me):
                        gate = threading.Lock()
                        gate.acquire()
                        (self._idlers if is_idle else self._followers)[operation] = gate
                    else:
                        self._leader, self._leader_sleeps = me, False
                        if self._lead(operation, now, deadline):
                            wake_at = -math.inf
                        else:
                            self._leader_sleeps = True
                            wake_at = min(deadline, self.engine.deadline)
                if wake_at > -math.inf:
                    self._sleep(gate, wake_at - self.now())
                elif interrupts.pending and not operation.done:
                    interrupts.deliver()
        finally:
            with self.lock:
                operation.waiter = None
                self.engine.waits.pop(operation, None)
                self._followers.pop(operation, None)
                self._idlers.pop(operation, None)
                if nested:
                    self._waker.wake()
                elif not is_idle and (self._leader == me or not self._leader):
                    self._step_down()

    def note_wait(self, operation: Operation, owner: Connection | Engine) -> None:
        operation.owner, operation.since = owner, self.now()
        self.engine.waits[operation] = None

    def _sleep(self, gate: "threading.Lock | None", seconds: float) -> None:
        if self._holds_another():
            raise RuntimeError(REENTERED)
        if gate is None:
            self._waker.sleep(seconds, True)
        else:
            interrupts.call_interruptibly(gate.acquire, True, min(max(seconds, 0), LONGEST_SLEEP))

    def _holds_another(self) -> bool:
        return process.count() > 1 and any(
            isinstance(each, BlockingDriver) and each.lock._is_owned() for each in process.drivers()
        )

    def _lead(self, operation: Operation, now: float, deadline: float) -> bool:
        """Do what is due, polling for it if that pays. Say whether there was anything."""
        pump, run = self.pump, self.guard.run
        self.inline.note_waiting(now)
        if self._deferred:
            self._run_deferred()
        elif now >= deadline or pump.has_work or now >= self.engine.deadline:
            run(pump.run_round)
        elif not (run(pump.read, now, 1) or self._poll(now, deadline)):
            return pump.has_work
        elif (
            pump.answer_due or self.socket.io.buffered or not operation.done
        ) and not self.stopped:
            run(pump.run_round)
        return True

    def _poll(self, now: float, deadline: float) -> bool:
        """Say whether a datagram came."""
        polling, io = self._polling, self.socket.io
        if self._followers or now < polling.rests_until:
            return False
        until = min(now + polling.duration, deadline)
        while io.drained and (now := self.now()) < until:
            if self.guard.run(self.pump.read, now, 1):
                if polling.score:
                    polling.handle_hit()
                return True
        polling.handle_miss(until)
        return False

    def _step_down(self) -> None:
        self._leader, self._leader_sleeps = 0, False
        if self.stopped:
            self._waker.close()
        if self._followers:
            self._followers.pop(next(iter(self._followers))).release()
        if self._standby_rests:
            self._rouse_standby()

    # What the engine asks for.

    def set_deadline(self, at: float) -> None:
        self.request_transmit()

    def request_transmit(self) -> None:
        if self._leader_sleeps:
            self._leader_sleeps = False
            self._waker.wake()
        elif self._standby_rests:
            self._rouse_standby()
        elif self.stopped:
            self._wake_followers()

    def wake(self, operation: Operation) -> None:
        gate = self._followers.pop(operation, None) or self._idlers.pop(operation, None)
        if gate is not None:
            gate.release()
        elif self._leader_sleeps:
            self.request_transmit()

    def has_left(self, operation: Operation) -> bool:
        return False

    def cancel_job(self, job: Job) -> None:
        """A thread is left behind, and its endpoint's calls raise."""
        self.run_cleanup(self.lifecycle.end_job, job, outcomes.CANCELLED)

    def _request_deferred(self) -> None:
        self._standby.wake()

    def _run_program_code(self, call: Callable[[], object]) -> None:
        self.callbacks.submit(call)

    def _after_callers(self, call: Callable[[], object]) -> None:
        due_at = self.now() + REPORT_TIME
        self.callbacks.submit(lambda: time.sleep(max(due_at - self.now(), 0)))
        self.callbacks.submit(call)

    def _fail_waits(self, error: Error) -> None:
        for future in list(self.pending):
            future.fail(error)

    # The standby.

    def _rouse_standby(self) -> None:
        self._standby_rests = False
        self._standby.wake()

    def _stand_in(self) -> Rest | None:
        """Run a round if nobody else does."""
        with self.lock:
            self._standby_rests = False
            try:
                self._run_deferred()
                quiet = self.now() - self.inline.driven_at
                if self.stopped:
                    return None
                if quiet < STEP_IN_TIME:
                    return STEP_IN_TIME - quiet, False
                if self._leader and quiet < ABSENCE:
                    self._standby_rests = True
                    return math.inf, False
                self.guard.run(self.pump.run_round)
            except Exception:
                if self.guard.failure is None:  # else it is logged, and every call raises it
                    raise
            if self.stopped:
                return None
            self._standby_rests = True
            return 0 if self.pump.has_work else self.engine.deadline - self.now(), True

    # Endings.

    def stop(self) -> None:
        if not self.stopped:
            super().stop()
            self._rouse_standby()
            self.callbacks.close()
            self._waker.wake()
            if not self._leader:
                self._waker.close()
            self._wake_followers()
            while self._idlers:
                self._idlers.popitem()[1].release()

    def join(self) -> None:
        if self.stopped and not (self.forked or self.is_reentered):
            self._standby.join()
            self.callbacks.join()
            process.release_interrupts()

    def run_exit_round(self) -> bool:
        with self.lock:
            self._run_deferred()
            if not self.stopped:
                self.run_cleanup(self.pump.run_round)
            return not self.stopped and self.pump.has_work

    def handle_fork(self) -> None:
        """In the child, a thread that is gone may hold a lock for ever."""
        self.lock = _Forked()
        self._waker.close()
        self._standby.close()
        self.forked = True
        Driver.stop(self)

    def _wake_followers(self) -> None:
        while self._followers:
            self._followers.popitem()[1].release()


class _Forked(AbstractContextManager[object]):
    """Stands in for the lock."""

    def __enter__(self) -> None:
        raise ForkedError(FORKED)

    def __exit__(self, *_: object) -> None:
        pass

    def _is_owned(self) -> bool:
        return False
