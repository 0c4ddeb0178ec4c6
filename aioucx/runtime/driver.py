"""One worker's socket and engine, and all that happens to them without any caller.

Whatever runs a driver keeps it alive, but a driver does not keep its worker alive. So a worker
that is dropped can be noticed, and what it accepted can still be delivered.
"""

import contextlib
import traceback
import warnings
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from threading import get_ident
from typing import Any, Protocol, TypeVarTuple

from aioucx.config import Config
from aioucx.engine import (
    Address,
    Buffer,
    Connection,
    Engine,
    Job,
    Operation,
    Origin,
    format_address,
)
from aioucx.errors import Error, ForkedError, PeerLostError
from aioucx.net.udp import UdpSocket
from aioucx.runtime import process
from aioucx.runtime.log import Log
from aioucx.runtime.pump import Pump
from aioucx.runtime.siblings import Siblings
from aioucx.runtime.system import System
from aioucx.runtime.trace_file import open_trace

BURST_GAP = 0.0001  # seconds between two sends, up to which they belong to one burst
BUSY_TIME = 0.001  # seconds for which calls that need not wait may keep the engine from its work
FORKED = "a forked child cannot use its parent's worker or endpoints"
EXITED = "exited without closing the endpoint"
DROPPED = "dropped the endpoint without closing it"

_Arguments = TypeVarTuple("_Arguments")


class Owner(Protocol):
    """The worker, as its driver sees it."""

    def _handle_opened(self, connection: Connection) -> None: ...

    def _handle_closed(self, connection: Connection) -> None: ...

    def _handle_read_out(self, connection: Connection) -> None: ...

    def _handle_active_message(self, connection: Connection) -> None: ...

    def _handle_failure(self) -> None: ...

    def _start_handler(self, job: Job) -> None: ...


class Driver(ABC):
    """Runs an engine. Each API adds the way in which its callers wait.

    Attributes:
        now: Gives the time.
        stopped: Its socket is closed.
        delivers_at_once: Nothing will move data later, so each send has to before it returns.
        trace: The file of `Config.trace`.
        send_inline: `Connection.try_send`, packed or not. An awaited call may be told to pause.
        packs: Whether what is sent at this time should wait for company, as more will follow.
    """

    send_inline: Callable[[Connection, int, Buffer, bool], int]
    packs: Callable[[float], bool]

    def __init__(self, config: Config, system: System, socket: UdpSocket, owner: Owner) -> None:
        self.system = system
        self.socket = socket
        self.now = system.clock
        self.name = format_address(socket.address)
        self.stopped = self.forked = self.delivers_at_once = False
        self._owner = weakref.ref(owner)
        self._log = Log(self.name, self.now)
        self._deferred: deque[Callable[[], object]] = deque()
        self._is_unclosed = False
        self.trace = open_trace(config, socket, self.name, self.log)
        size = socket.features.receive_buffer
        siblings = Siblings(socket, self.now) if socket.is_shared else None
        self.engine = Engine(
            self.name,
            config,
            socket.io,
            self,
            size,
            system.random_bytes,
            recorder=self.trace,
            shared_port=siblings,
        )
        if siblings is not None:
            siblings.engine = self.engine
        self.guard = self.engine.guard
        self.guard.on_reentry = self._request_deferred
        self.lifecycle = self.engine.lifecycle
        self.pump = Pump(self.engine, socket, socket.io, self.now)
        system.handle_started(self)

    @property
    def closed(self) -> bool:
        return self.lifecycle.closing or self.stopped or self._is_unclosed

    @property
    def is_in_command(self) -> bool:
        """Whether this thread is."""
        return self.guard.busy and self.guard.thread == get_ident()

    # What differs between a loop and threads.

    @property
    @abstractmethod
    def is_reentered(self) -> bool:
        """Whether a call of the program is a finaliser's or a signal handler's, in our midst."""

    @abstractmethod
    def begin_call(self) -> AbstractContextManager[object]:
        """Refuse a call that may not be made now. In the block it has the worker to itself."""

    @abstractmethod
    def hold(self) -> AbstractContextManager[object]:
        """In the block, a call that has begun has the worker to itself."""

    @abstractmethod
    def run_cleanup(self, command: Callable[[*_Arguments], object], *given: *_Arguments) -> None:
        """Run a command that ends something, which a failed or forked worker has no need of.

        In the midst of another command, it is deferred.
        """

    @abstractmethod
    def run_exit_round(self) -> bool:
        """Do what is due, on the thread that exits. Say whether there is more."""

    @abstractmethod
    def join(self) -> None:
        """If it has stopped, wait for its threads."""

    @abstractmethod
    def set_deadline(self, at: float) -> None: ...

    @abstractmethod
    def request_transmit(self) -> None: ...

    @abstractmethod
    def cancel_job(self, job: Job) -> None: ...

    @abstractmethod
    def _request_deferred(self) -> None:
        """Have `_run_deferred` called soon. Any thread may ask, at any point."""

    @abstractmethod
    def _run_program_code(self, call: Callable[[], object]) -> None:
        """Make a call that may run the program's code, where that holds up nothing."""

    @abstractmethod
    def _after_callers(self, call: Callable[[], object]) -> None:
        """Likewise, but first let the calls that were just woken return."""

    @abstractmethod
    def _fail_waits(self, error: Error) -> None: ...

    # Commands that end something.

    def end(self, command: Callable[[*_Arguments], object], *given: *_Arguments) -> None:
        """`run_cleanup` for a call of the program, which may come from a finaliser."""
        if self.is_reentered:
            self.defer(command, *given)
        else:
            self.run_cleanup(command, *given)
            self.join()

    def defer(self, command: Callable[[*_Arguments], object], *given: *_Arguments) -> None:
        """`run_cleanup` soon. Any thread may ask, at any point."""
        if not self.forked:
            self._deferred.append(partial(command, *given))
            self._request_deferred()

    def _run_deferred(self) -> None:
        """Call this where no command can be under way."""
        self.guard.check_at_rest()
        while self._deferred:
            with contextlib.suppress(PeerLostError):  # the worker has failed
                self.run_cleanup(self._deferred.popleft())

    # What the guard tells of.

    def check_caller(self) -> bool:
        if self.forked:
            raise ForkedError(FORKED)
        return True

    def identify(self, address: Address, source: Any) -> Origin:
        return self.system.identify(self.socket, address, source)

    def log(self, level: str, event: str, **fields: object) -> None:
        if self._log.wants(level, event):
            self._run_program_code(partial(self._log, level, event, **fields))

    def call_aside(self, call: Callable[[], None], command: Callable[[], None]) -> None:
        def call_and_resume() -> None:
            try:
                call()
            finally:
                self.run_cleanup(self.engine.resume, command, self.now())

        self._run_program_code(call_and_resume)

    def handle_opened(self, connection: Connection) -> None:
        if (owner := self._owner()) is not None:
            owner._handle_opened(connection)

    def handle_closed(self, connection: Connection) -> None:
        if connection.loss is not None:
            report = self._run_program_code if self._log.is_configured else self._after_callers
            report(partial(self._log_loss, connection))
        if (owner := self._owner()) is not None:
            owner._handle_closed(connection)

    def handle_read_out(self, connection: Connection) -> None:
        if (owner := self._owner()) is not None:
            owner._handle_read_out(connection)

    def handle_active_message(self, connection: Connection) -> None:
        if (owner := self._owner()) is not None:
            owner._handle_active_message(connection)

    def start_handler(self, job: Job) -> None:
        if (owner := self._owner()) is not None:
            owner._start_handler(job)
        else:
            self.run_cleanup(self.lifecycle.end_job, job, DROPPED)

    def handle_failure(self, error: Error) -> None:
        self._fail_waits(error)
        if (owner := self._owner()) is not None:
            owner._handle_failure()
        self.log("error", "messages may be lost", cause=str(error))
        self.stop()

    def stop(self) -> None:
        """Close the socket, without a word to any peer."""
        if not self.stopped:
            self.stopped = True
            self.socket.close()
            if self.trace is not None:
                self.trace.close(self.forked)
            process.remove(self)

    def _log_loss(self, connection: Connection) -> None:
        """stderr is for what the program does not hear from a call."""
        if self._log.is_configured or not connection.end_reported:
            cause = str(connection.loss)
            self._log("warning", "messages may be lost", cause=cause, **connection.log_fields)

    # Ends that the program has not asked for.

    def abandon(self) -> None:
        """The worker was dropped. This may run in a finaliser, on any thread."""
        if not self.closed:
            self._close_unclosed(DROPPED)

    def deliver_at_once(self) -> None:
        self.delivers_at_once = True

    def begin_delivery(self) -> Callable[[], bool]:
        """The program exits. Return a test of whether what it has sent is delivered."""
        self.deliver_at_once()
        started: list[Operation] = []
        self.defer(lambda: started.append(self.lifecycle.deliver(self.now())))
        since = self.now()
        return lambda: self._is_out_of_reach(since) or any(each.done for each in started)

    def begin_last_close(self) -> Callable[[], bool]:
        """The program has ended. Return a test of whether the worker has, too."""
        if not self.stopped:
            self._close_unclosed(EXITED)
        return partial(self._is_out_of_reach, self.now())

    def report_undelivered(self) -> None:
        """The exit can do no more."""
        if not self.stopped and self.lifecycle.holds_accepted:
            cause = "the worker's loop was blocked, as the program exited"
            self._log("warning", "messages may be lost", cause=cause)

    def give_up_exit(self) -> None:
        self.defer(self.lifecycle.abort, "it was interrupted as it exited")
        self.run_exit_round()

    def crash(self) -> None:
        """A simulated host's end, which no log tells of."""
        self._log.is_muted = True
        self.end(self.lifecycle.abort)

    def handle_fork(self) -> None:
        """In the child: let go of the parent's socket."""
        self.forked, self.guard.thread = True, 0
        self.stop()

    def _is_out_of_reach(self, since: float) -> bool:
        """Whether an exit that began at that time can do nothing more for it."""
        return self.stopped

    def _close_unclosed(self, fault: str) -> None:
        is_news, self._is_unclosed = not self.closed, True
        self.defer(lambda: self.lifecycle.close(None, fault, True, self.now()))
        if is_news:
            self._warn()

    def _warn(self) -> None:
        try:
            warnings.warn(f"unclosed aioucx worker on {self.name}", ResourceWarning, stacklevel=1)
        except ResourceWarning:  # as with `-W error`, which must not cut the delivery short
            traceback.print_exc()
