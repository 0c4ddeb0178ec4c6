"""Runs an engine for blocking callers: their commands, its events, and the ways in which it ends.

The standby thread keeps a host alive, but a host does not keep its worker alive. So a worker that
is dropped can be noticed, and what it accepted can still be delivered.
"""

import atexit
import logging
import math
import os
import secrets
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from aioucx.api import arguments
from aioucx.api.host import GRACE
from aioucx.api.log import Log
from aioucx.config import Config
from aioucx.engine import (
    CLOSING,
    Connection,
    ConnectionRequest,
    Engine,
    Operation,
    Refusal,
    format_address,
)
from aioucx.errors import EndpointClosedError, Error, PeerLostError
from aioucx.net.udp import UdpSocket
from aioucx.progress.trace_file import open_trace
from aioucx.sync.callbacks import Callbacks
from aioucx.sync.driver import Driver

if TYPE_CHECKING:
    from aioucx.sync.futures import Pending
    from aioucx.sync.worker import Worker

REPORT_TIME = 0.05  # seconds in which a waiting call wakes, and raises a loss

Timeout = float | str | None

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
_Operation = TypeVar("_Operation", bound=Operation)


def deadline_after(timeout: Timeout) -> float:
    return math.inf if timeout is None else monotonic() + arguments.duration(timeout, "timeout")


class Host:
    """The engine's events come with the driver's lock held, so they run no user's code.

    Attributes:
        closing: It takes no new connection, and stops with its last.
        pending: The futures that are not done.
        trace: The file of `Config.trace`.
        worker: Gives the worker, unless that was dropped.
    """

    def __init__(self, socket: UdpSocket, config: Config, worker: "Worker") -> None:
        self.socket = socket
        self.name = format_address(socket.address)
        self.closing = self.forked = False
        self.worker: Callable[[], Worker | None] = weakref.ref(worker)
        self.pending: set[Pending[Any]] = set()
        self.callbacks = Callbacks(f"aioucx {self.name} callbacks")
        self.trace = open_trace(config, socket, self.name, self.log)
        self.driver = Driver(socket, config, f"aioucx {self.name}")
        size = socket.features.receive_buffer
        self.engine = Engine(
            config, socket.io, self, self.driver, size, secrets.token_bytes, recorder=self.trace
        )
        self.guard = self.engine.guard
        self._log = Log(self.name)
        self._screened: set[int] = set()  # clients whose requests wait for the screen
        self.driver.start(self.engine)
        _hosts.add(self)

    # Commands, from any thread.

    def run(self, command: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        with self.driver.lock:
            result = self.guard.run(command, *arguments)
            self.driver.transmit()
            return result

    def look(self, command: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Run a command that a caller may repeat in place of waiting."""
        with self.driver.lock:
            self.driver.keep_up(monotonic())
            return self.run(command, *arguments)

    def call(
        self,
        owner: Connection | Engine,
        deadline: float,
        command: Callable[[*_Arguments], _Operation],
        *arguments: *_Arguments,
    ) -> _Operation:
        """Start an operation, and wait for its result. On any exception its owner takes it back."""
        driver, operation = self.driver, None
        try:
            with driver.lock:
                operation = self.guard.run(command, *arguments)
                if done := operation.done:
                    driver.keep_up(monotonic())
            if not (done or self.wait(operation, owner, deadline)):
                raise TimeoutError("timed out")
            while operation.needs_copy:
                self.run(operation.collect)
            return operation
        except BaseException:
            if operation is not None:
                self.tidy(owner.cancel, operation)
            raise

    def wait(self, operation: Operation, owner: Connection | Engine, deadline: float) -> bool:
        """Say whether an operation is done in time."""
        try:
            self.note_wait(operation, owner)
            return self.driver.wait(operation, deadline)
        finally:
            self.engine.waits.pop(operation, None)

    def note_wait(self, operation: Operation, owner: Connection | Engine) -> None:
        operation.owner, operation.since = owner, monotonic()
        self.engine.waits[operation] = None

    def tidy(self, command: Callable[[*_Arguments], object], *arguments: *_Arguments) -> None:
        """Run a command that ends something, which a failed or forked worker has no need of.

        A signal handler may ask for that in the midst of another command.
        """
        if self.forked:
            return
        with self.driver.lock:
            if not self.guard.busy:
                if self.guard.failure is None:
                    self.run(command, *arguments)
            elif self.guard.failure is None:
                self.tidy_later(command, *arguments)

    def hands_over(self, ending: Callable[[], object]) -> bool:
        """Say whether a signal handler or a finaliser has broken into this thread's use of us.

        That keeps the lock until it returns, so it can wait for nothing. A new thread then does.
        """
        if held := self.driver.is_held:
            threading.Thread(target=ending, name=f"aioucx {self.name} ending", daemon=False).start()
        return held

    def tidy_later(self, command: Callable[[*_Arguments], object], *arguments: *_Arguments) -> None:
        """`tidy` for a finaliser, which must take no lock."""
        self.driver.later(partial(self.tidy, command, *arguments))

    # What the guard tells of.

    def check_caller(self) -> bool:
        return True

    def log(self, level: str, event: str, **fields: object) -> None:
        if logging.getLogger("aioucx").isEnabledFor(getattr(logging, level.upper())):
            self.callbacks.submit(partial(self._log, level, event, **fields))

    def handle_request(self, request: ConnectionRequest) -> None:
        worker = self.worker()
        listener = None if worker is None else worker._listener
        if listener is None or listener._screen is None or request.secured:
            self._answer(request, None)
        elif request.peer.connection_id not in self._screened:
            self._screened.add(request.peer.connection_id)
            self.callbacks.submit(lambda: self._answer(request, listener._ask_screen(request)))

    def call_aside(self, call: Callable[[], None], command: Callable[[], None]) -> None:
        self.callbacks.submit(call)
        self.callbacks.submit(partial(self.tidy, command))

    def handle_opened(self, connection: Connection, accepted: bool) -> None:
        connection.log("info", "accepted" if accepted else "connected")
        self.tidy(self.engine.watch_waits, monotonic())
        if (worker := self.worker()) is not None:
            worker._handle_opened(connection, accepted)

    def handle_closed(self, connection: Connection) -> None:
        if connection.loss is not None:
            self.callbacks.submit(partial(self._log_loss, connection, monotonic()))
        elif isinstance(connection.cause, PeerLostError):
            connection.log("warning", "peer lost", cause=str(connection.cause))
        else:
            connection.log("info", "closed", cause=str(connection.cause))
        if (worker := self.worker()) is not None:
            worker._handle_closed(connection)
        self._stop_if_done()

    def handle_active_message(self, connection: Connection) -> None:
        """It stays unread, as one does whose id has no handler."""

    def handle_failure(self, error: Error) -> None:
        self.closing = True
        for future in list(self.pending):
            future.fail(error)
        if (worker := self.worker()) is not None:
            worker._handle_failure()
        self.log("error", "messages may be lost", cause=str(error))
        self._stop()

    # Endings.

    def refuse_more(self) -> None:
        self.closing = True
        error = EndpointClosedError(f"the worker on {self.name} is closed")
        self.tidy(self.engine.refuse_more, error)

    def close(self, grace: float = math.inf) -> None:
        """Close every connection, and then stop."""
        with self.driver.lock:
            self.refuse_more()
            self.tidy(self.engine.close, monotonic() + grace)
            self._stop_if_done()

    def abandon(self) -> None:
        """Nobody closed the worker. This may run in a finaliser, on any thread."""
        if not self.closing:
            self.closing = True
            self.driver.later(partial(self.close, GRACE))
            warnings.warn(f"unclosed aioucx worker on {self.name}", ResourceWarning, stacklevel=1)

    def join(self) -> None:
        """If it has stopped, wait for its threads. Call this without the lock."""
        if self.driver.stopped and not (self.forked or self.guard.busy or self.driver.is_held):
            self.driver.join(GRACE)
            self.callbacks.join(GRACE)

    def _answer(self, request: ConnectionRequest, refusal: Refusal | None) -> None:
        with self.driver.lock:
            screened = request.peer.connection_id in self._screened
            self._screened.discard(request.peer.connection_id)
            worker = None if self.closing else self.worker()
            refusal = CLOSING if worker is None else refusal or worker._refusal(request)
            self.tidy(self.engine.answer, request, refusal, monotonic(), screened)

    def _log_loss(self, connection: Connection, lost_at: float) -> None:
        """stderr is for what the program does not hear from a call that it waits in."""
        if not self._log.is_configured:
            time.sleep(max(lost_at + REPORT_TIME - monotonic(), 0))
        if self._log.is_configured or not connection.end_reported:
            cause = str(connection.loss)
            self._log("warning", "messages may be lost", cause=cause, **connection.log_fields)

    def _stop_if_done(self) -> None:
        if self.closing and self.engine.is_idle:
            self._stop()

    def _stop(self) -> None:
        if not self.driver.stopped:
            self.driver.stop()
            if self.trace is not None:
                self.trace.close(forked=False)
            self.callbacks.close()


_hosts: weakref.WeakSet[Host] = weakref.WeakSet()


def _handle_fork() -> None:
    """A child that kept the sockets open would hide its parent's death, and hold its ports."""
    for host in list(_hosts):
        host.closing = host.forked = True
        host.driver.handle_fork()
        if host.trace is not None:
            host.trace.close(forked=True)


def _close_all() -> None:
    """Deliver what was accepted, before the interpreter's exit freezes the standby threads."""
    hosts = [host for host in list(_hosts) if not host.forked]
    for host in hosts:
        host.close(GRACE)
    for host in hosts:
        host.driver.join(2 * GRACE)
        host.join()


os.register_at_fork(after_in_child=_handle_fork)
atexit.register(_close_all)
