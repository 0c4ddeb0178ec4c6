"""Runs an engine on an event loop: its socket, its one timer, and the ways in which they end.

The loop keeps a host alive, but a host does not keep its worker alive. So a worker that is
dropped can be noticed, and what it accepted can still be delivered.
"""

import asyncio
import contextlib
import math
import os
import secrets
import warnings
import weakref
from collections.abc import AsyncGenerator, Callable
from functools import partial
from threading import get_ident
from time import monotonic
from types import AsyncGeneratorType
from typing import TYPE_CHECKING, TypeVarTuple, cast

from aioucx.api.log import Log
from aioucx.api.scheduler import Scheduler
from aioucx.api.standby import Standby
from aioucx.config import Config
from aioucx.engine import CLOSING, Connection, ConnectionRequest, Engine, format_address
from aioucx.errors import EndpointClosedError, Error, ForkedError, PeerLostError
from aioucx.net.linux import QueuedError
from aioucx.net.udp import UdpSocket
from aioucx.progress.pump import ERROR_TURNS, report_errors
from aioucx.progress.trace_file import open_trace

if TYPE_CHECKING:
    from aioucx.api.worker import Worker

GRACE = 3.0  # seconds to deliver accepted messages when nobody asked for an orderly close
TIMER_RESOLUTION = 0.001  # seconds; uvloop runs a shorter timer at once

_Arguments = TypeVarTuple("_Arguments")


class Host:
    """What happens to an engine without any caller.

    Attributes:
        closing: It takes no new connection, and stops with its last.
        stopped: Its socket is closed.
        worker: Gives the worker, unless that was dropped.
        standby: The thread of `progress="thread"`.
        trace: The file of `Config.trace`.
    """

    def __init__(self, socket: UdpSocket, config: Config, worker: "Worker") -> None:
        self.loop = asyncio.get_running_loop()
        self.socket = socket
        self.io = socket.io
        self.name = format_address(socket.address)
        self.log = Log(self.name)
        self.closing = self.stopped = self.forked = False
        self.worker: Callable[[], Worker | None] = weakref.ref(worker)
        buffer_size = socket.features.receive_buffer
        self.standby = Standby(self) if config.progress == "thread" else None
        driver = self.standby or self
        self.trace = open_trace(config, socket, self.name, self.log)
        self.engine = Engine(
            config, self.io, self, driver, buffer_size, secrets.token_bytes, recorder=self.trace
        )
        self.guard = self.engine.guard
        self.scheduler = Scheduler(self, config)
        self._fileno = socket.fileno()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._errors: list[QueuedError] = []
        self._errors_due = False
        self._stop_event = asyncio.Event()
        self._shutdown_hook = cast("AsyncGeneratorType[None, None]", self._guard_shutdown())
        with contextlib.suppress(StopIteration):
            self._shutdown_hook.asend(None).send(None)
        self.io.on_error = self.handle_socket_error
        self.loop.add_reader(self._fileno, self.scheduler.read)
        _hosts.add(self)
        if self.standby is not None:
            try:
                self.standby.start()
            except BaseException:
                self.stop()
                raise

    def check_caller(self) -> bool:
        """Refuse another loop, and another thread while ours runs. Say whether this is ours."""
        if self.forked:
            raise ForkedError("a forked child cannot use its parent's worker or endpoints")
        running = asyncio._get_running_loop()
        if running is self.loop:
            if self.guard.lent and self.guard.thread == get_ident():
                self.guard.settle()
            return True
        if running is not None or self.loop.is_running():
            raise RuntimeError("a worker and its endpoints belong to the loop that made them")
        return False

    def tidy(self, command: Callable[[*_Arguments], object], *arguments: *_Arguments) -> None:
        """Run a command that ends something, which a failed or forked worker has no need of.

        A finaliser or a signal handler may ask for that in the midst of another command.
        """
        guard = self.guard
        if self.forked or guard.failure is not None:
            return
        if self.standby is None or not self.standby.is_caller:
            if not guard.busy:
                guard.run(command, *arguments)
                return
            self.check_caller()
        self.tidy_later(command, *arguments)

    def tidy_later(self, command: Callable[[*_Arguments], object], *arguments: *_Arguments) -> None:
        """`tidy` from any thread, and at any point."""
        if not self.forked:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                self.loop.call_soon_threadsafe(self._tidy_now, partial(command, *arguments))

    # The timer, and the socket's errors.

    def request_transmit(self) -> None:
        self.scheduler.request_transmit()

    def set_deadline(self, at: float) -> None:
        if at < self._timer_at and not (self.stopped or self.loop.is_closed()):
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = at
            delay = at - monotonic()
            delay = max(delay, TIMER_RESOLUTION) if delay > 0 else 0
            self._timer = self.loop.call_later(delay, self._handle_timer)

    def _handle_timer(self) -> None:
        self._timer, self._timer_at = None, -math.inf  # so that it is set once, afterwards
        try:
            self.scheduler.read(True)  # the socket may hold the very answer that is overdue
            if not self.stopped:
                self.guard.run(self.engine.handle_timers, monotonic())
        finally:
            self._timer_at = math.inf
            self.set_deadline(self.engine.deadline)

    def handle_socket_error(self) -> None:
        if not (self._errors_due or self.stopped or self.loop.is_closed()):
            self._errors_due = True
            self.loop.call_soon(self._handle_errors, ERROR_TURNS)

    def _handle_errors(self, turns_left: int) -> None:
        self._errors_due = False
        if self.stopped:
            return
        self._errors += self.socket.read_errors()
        # uvloop drops a reader whose socket has reported an error.
        self.loop.remove_reader(self._fileno)
        self.loop.add_reader(self._fileno, self.scheduler.read)
        if not self.scheduler.read(True) and turns_left:
            self._errors_due = True
            self.loop.call_soon(self._handle_errors, turns_left - 1)
            return
        errors, self._errors = self._errors, []
        self.tidy(report_errors, self.engine, errors)

    # What the guard tells of.

    def handle_request(self, request: ConnectionRequest) -> None:
        worker = None if self.closing else self.worker()
        refusal = CLOSING if worker is None else worker._screen(request)
        listener = None if worker is None else worker._listener
        screened = listener is not None and listener._screen is not None
        refusal = CLOSING if self.closing else refusal
        self.tidy(self.engine.answer, request, refusal, monotonic(), screened)

    def admit_unasked(self, request: ConnectionRequest, unseen: int) -> bool:
        """For the standby thread, inside the engine: let a client in, if that needs no judging."""
        worker = None if self.closing else self.worker()
        if worker is None or not worker._admits_unasked(request, unseen):
            return False
        self.engine.answer(request, None, monotonic())
        return True

    def call_aside(self, call: Callable[[], None], command: Callable[[], None]) -> None:
        try:
            call()
        finally:
            self.tidy(command)

    def handle_opened(self, connection: Connection, accepted: bool) -> None:
        connection.log("info", "accepted" if accepted else "connected")
        self.tidy(self.engine.watch_waits, monotonic())
        if (worker := self.worker()) is not None:
            worker._handle_opened(connection, accepted)

    def handle_closed(self, connection: Connection) -> None:
        if connection.loss is not None:
            if self.log.is_configured or self.loop.is_closed():
                self._log_loss(connection)
            else:  # stderr is for what the program does not hear from a call that it waits in
                self.loop.call_soon(self._log_loss, connection)
        elif isinstance(connection.cause, PeerLostError):
            connection.log("warning", "peer lost", cause=str(connection.cause))
        else:
            connection.log("info", "closed", cause=str(connection.cause))
        if (worker := self.worker()) is not None:
            worker._handle_closed(connection)
        self._stop_if_done()

    def handle_active_message(self, connection: Connection) -> None:
        if (worker := self.worker()) is not None:
            worker._handle_active_message(connection)

    def handle_failure(self, error: Error) -> None:
        self.closing = True
        self.scheduler.fail_sleepers(error)
        if (worker := self.worker()) is not None:
            worker._handle_failure()
        self.stop()
        self.log("error", "messages may be lost", cause=str(error))

    # Endings.

    def refuse_more(self) -> None:
        self.closing = True
        error = EndpointClosedError(f"the worker on {self.name} is closed")
        self.tidy(self.engine.refuse_more, error)

    def close(self, grace: float = math.inf) -> None:
        """Close every connection, and then stop."""
        self.refuse_more()
        self.tidy(self.engine.close, monotonic() + grace)
        self._stop_if_done()

    def abandon(self) -> None:
        """Nobody closed the worker. This may run in a finaliser, on any thread."""
        if self.closing:
            return
        self.closing = True
        try:
            self.loop.call_soon_threadsafe(self.close, GRACE)
        except RuntimeError:  # the loop is closed
            self.stop()
        self._warn()

    def stop(self) -> None:
        """Close the socket, without a word to any peer."""
        if self.stopped:
            return
        self.stopped = self.scheduler.stopped = True
        if self.standby is not None:
            self.standby.stop()
        # A forked child shares its parent's epoll set, and must leave that alone.
        if not (self.forked or self.loop.is_closed()):
            self.loop.remove_reader(self._fileno)
            if self._timer is not None:
                self._timer.cancel()
            self._stop_event.set()
        self.socket.close()
        if self.trace is not None:
            self.trace.close(self.forked)
        if not self.loop.is_closed():  # else this may be any thread, and nobody reads a mapping
            self.tidy(self.engine.unmap_all)
        if not self._shutdown_hook.ag_running:
            with contextlib.suppress(StopIteration):
                self._shutdown_hook.aclose().send(None)

    def handle_fork(self) -> None:
        """In the child: let go of the parent's socket."""
        self.closing = self.forked = True
        self.guard.thread = 0
        self.stop()

    def _tidy_now(self, command: Callable[[], object]) -> None:
        """On the loop no command is under way, so a mark of one is stale and fails the worker."""
        if self.guard.failure is None:
            with contextlib.suppress(PeerLostError):
                self.guard.run(command)

    def _log_loss(self, connection: Connection) -> None:
        if self.log.is_configured or not connection.end_reported:
            cause = str(connection.loss)
            self.log("warning", "messages may be lost", cause=cause, **connection.log_fields)

    def _warn(self) -> None:
        warnings.warn(f"unclosed aioucx worker on {self.name}", ResourceWarning, stacklevel=1)

    def _stop_if_done(self) -> None:
        if self.closing and self.engine.is_idle:
            self.stop()

    async def _guard_shutdown(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` closes live generators last of all, which is the hook that we need."""
        try:
            yield
        finally:
            if not self.stopped:
                unclosed = not self.closing
                self.close(GRACE)
                await self._stop_event.wait()
                if unclosed:
                    self._warn()


# The only state of the whole process. A child that kept these sockets open would hide its
# parent's death from every peer, and hold its ports.
_hosts: weakref.WeakSet[Host] = weakref.WeakSet()


def _handle_fork() -> None:
    for host in list(_hosts):
        host.handle_fork()


os.register_at_fork(after_in_child=_handle_fork)
