"""Runs an engine on an event loop."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager
from threading import get_ident
from types import AsyncGeneratorType
from typing import TypeVarTuple, cast

from aioucx.aio.loan import Loan
from aioucx.aio.scheduler import Scheduler
from aioucx.config import Config
from aioucx.engine import GRACE, REENTERED, Job
from aioucx.errors import Error
from aioucx.net.udp import UdpSocket
from aioucx.runtime import process
from aioucx.runtime.driver import EXITED, Driver, Owner
from aioucx.runtime.system import System

TIMER_RESOLUTION = 0.001  # seconds; uvloop runs a shorter timer at once
SPARE_DELAY = 1.0  # seconds after the timer at which a second one runs, in case the first is lost

_Arguments = TypeVarTuple("_Arguments")
_NO_LOCK = contextlib.nullcontext()


class LoopDriver(Driver):
    """The loop keeps it alive. Once that is gone, whoever finds out has to finish its work.

    Attributes:
        loan: Set with `progress="thread"`.
    """

    def __init__(self, config: Config, system: System, socket: UdpSocket, owner: Owner) -> None:
        self.loop = asyncio.get_running_loop()
        self.loan: Loan | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._spare: asyncio.TimerHandle | None = None
        self._timer_at = self._spare_at = math.inf
        self._errors_due = self._ends_with_loop = False
        self._fileno = socket.fileno()
        self._stop_event = asyncio.Event()
        super().__init__(config, system, socket, owner)
        self.scheduler = Scheduler(self, config)
        self.send_inline, self.packs = self.scheduler.send, self.scheduler.packs
        socket.io.on_error = self.handle_socket_error
        self.loop.add_reader(self._fileno, self.scheduler.handle_readable)
        self._last_step = cast("AsyncGeneratorType[None, None]", self._end_with_loop())
        with contextlib.suppress(StopIteration):
            self._last_step.asend(None).send(None)
        if system.is_real:
            process.add(self)
            if config.progress == "thread":
                self.loan = Loan(self)
                self.loan.start()

    def __del__(self) -> None:
        if hasattr(self, "_last_step") and not self.stopped and self.system.is_real:
            process.close_unclosed([self])

    @property
    def is_reentered(self) -> bool:
        if self.loan is not None and self.loan.standby.is_caller:
            return True
        return self.is_in_command

    def check_caller(self) -> bool:
        """Refuse another loop, and another thread while ours runs. Say whether this is ours."""
        super().check_caller()
        running = asyncio._get_running_loop()
        if running is self.loop:
            if self.guard.lent and self.guard.thread == get_ident():
                self.guard.settle()
            return True
        if self.loan is not None and self.loan.standby.is_caller:
            raise RuntimeError(REENTERED)
        if not self.loop.is_closed() and (running is not None or self.loop.is_running()):
            raise RuntimeError(
                "a worker and its endpoints belong to the loop that made them: "
                "from another thread, use asyncio.run_coroutine_threadsafe"
            )
        return False

    def begin_call(self) -> AbstractContextManager[object]:
        self.check_caller()
        return _NO_LOCK

    def hold(self) -> AbstractContextManager[object]:
        return _NO_LOCK

    def run_cleanup(self, command: Callable[[*_Arguments], object], *given: *_Arguments) -> None:
        if self.forked or self.guard.failure is not None:
            return
        if self.is_reentered:
            self.defer(command, *given)
        else:
            self.guard.run(command, *given)

    def join(self) -> None:
        """`stop` has joined the only thread."""

    def cancel_job(self, job: Job) -> None:
        if job.runner is not None and not self.loop.is_closed():
            job.was_cancelled |= job.runner.cancel()

    # The timer, and the socket's errors. A standby thread sees to those that it causes itself.

    def request_transmit(self) -> None:
        if self.loan is None or not self.loan.standby.is_caller:
            self.scheduler.request_transmit()

    def set_deadline(self, at: float) -> None:
        if at >= self._timer_at or (self.loan is not None and self.loan.standby.is_caller):
            return
        if self.loop.is_closed() or (self.stopped and not self.lifecycle.endings):
            return
        now = self.now()
        delay = max(at - now, TIMER_RESOLUTION) if at > now else 0
        if not now < self._spare_at < now + delay + 2 * SPARE_DELAY:
            self._set_spare(delay + SPARE_DELAY, now)
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = at
        self._timer = self.loop.call_later(delay, self._handle_timer)

    def _set_spare(self, delay: float, now: float) -> None:
        """A signal handler can raise as a callback begins, where no `try` would catch it."""
        old, self._spare = self._spare, self.loop.call_later(delay, self._handle_timer)
        self._spare_at = now + delay
        if old is not None:
            old.cancel()

    def _handle_timer(self) -> None:
        self._timer_at = -math.inf  # so that it is set once, afterwards
        try:
            self.guard.check_at_rest()
            self.scheduler.read(True)  # the socket may hold the very answer that is overdue
            if self.lifecycle.endings or not self.stopped:
                self.run_cleanup(self.engine.handle_timers, self.now())
        finally:
            self._timer_at = math.inf
            if self.guard.failure is None:
                self.set_deadline(self.engine.deadline)

    def handle_socket_error(self) -> None:
        if self.loan is not None and self.loan.standby.is_caller:
            self.loan.pump.note_error()
            return
        self.pump.note_error()
        if not (self._errors_due or self.stopped or self.loop.is_closed()):
            self._errors_due = True
            self.loop.call_soon(self._handle_errors)

    def _handle_errors(self) -> None:
        self._errors_due = False
        if self.stopped:
            return
        # uvloop drops a reader whose socket has reported an error.
        self.loop.remove_reader(self._fileno)
        self.loop.add_reader(self._fileno, self.scheduler.handle_readable)
        self.scheduler.read(True)
        if not self.stopped:
            self.run_cleanup(self.pump.handle_errors)
            if self.pump.error_rounds:
                self.handle_socket_error()

    def _request_deferred(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self._run_deferred)

    def _run_program_code(self, call: Callable[[], object]) -> None:
        call()

    def _after_callers(self, call: Callable[[], object]) -> None:
        if self.loop.is_running():
            self.loop.call_soon(call)
        else:
            call()

    def _fail_waits(self, error: Error) -> None:
        self.scheduler.fail_sleepers(error)

    # Endings.

    def stop(self) -> None:
        # A forked child shares its parent's epoll set, and must leave that alone.
        has_loop = not (self.forked or self.loop.is_closed())
        if has_loop and not self.lifecycle.endings:
            for timer in filter(None, [self._timer, self._spare]):
                timer.cancel()
            self._timer = self._spare = None
            self._timer_at = self._spare_at = math.inf
        if self.stopped:
            return
        self.scheduler.stopped = True
        if self.loan is not None:
            self.loan.end()
        if has_loop:
            self.loop.remove_reader(self._fileno)
            self._stop_event.set()
        super().stop()
        if not self._last_step.ag_running:
            with contextlib.suppress(StopIteration):
                self._last_step.aclose().send(None)

    def abandon(self) -> None:
        if self.loop.is_closed() and self.system.is_real:
            process.close_unclosed([self])
        else:
            super().abandon()

    def deliver_at_once(self) -> None:
        self.delivers_at_once = self.scheduler.defers_sends = True

    def run_exit_round(self) -> bool:
        if self.loop.is_running():  # on another thread
            return False
        if self._ends_with_loop:  # and was interrupted at that
            self._ends_with_loop = False
            self.give_up_exit()
        self._run_deferred()
        if not self.stopped:
            self.run_cleanup(self.pump.run_round)
        return not self.stopped and self.pump.has_work

    def _is_out_of_reach(self, since: float) -> bool:
        silence = self.now() - max(self.scheduler.woke_at, since)
        return self.stopped or (self.loop.is_running() and silence > GRACE)

    async def _end_with_loop(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` closes live generators last of all, which is the hook that we need."""
        try:
            yield
        finally:
            if not self.stopped:
                self._ends_with_loop = True
                self._close_unclosed(EXITED)
                await self._stop_event.wait()
