"""The blocking listener: a worker's open door, and the threads of its handler."""

import contextvars
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from copy import copy
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Self

from aioucx.api import arguments, refusals
from aioucx.api.handlers import is_orderly_end, is_peers_doing
from aioucx.api.refusals import Screen
from aioucx.api.shutdown import TICK, ReadingWatch, rest_after_look
from aioucx.engine import ConnectionRequest, Operation, Refusal
from aioucx.errors import EndpointClosedError
from aioucx.net.names import plain_address
from aioucx.progress.bell import LONGEST_SLEEP
from aioucx.sync.endpoint import Endpoint
from aioucx.sync.host import Timeout, deadline_after

if TYPE_CHECKING:
    from aioucx.sync.worker import Worker

Handler = Callable[[Endpoint], object]


class Listener:
    """As `aioucx.Listener`, but blocking. Each call of its handler has a thread of its own.

    Leaving `with` closes it and its endpoints, and joins their handlers. One that then neither
    ends nor reads a message for three seconds is left behind, with a warning in the log.

    Attributes:
        worker: The worker that it belongs to.
    """

    def __init__(
        self, worker: "Worker", handler: Handler | None, screen: Screen | None, auto_accept: bool
    ) -> None:
        self.worker = worker
        self._host = worker._host
        self._handler = handler
        self._screen = screen
        self._auto_accept = auto_accept
        self._context = contextvars.copy_context()
        self._closed = False
        self._endpoints: dict[Endpoint, None] = {}  # the live ones
        self._departed = weakref.WeakSet[Endpoint]()  # ended with unread messages, if auto_accept
        self._threads: dict[threading.Thread, Endpoint] = {}
        self._stoppers: set[threading.Thread] = set()  # the callers of `shutdown`
        self._backlog: deque[Endpoint] = deque()
        self._watchers: set[threading.Lock] = set()  # of the backlog, the stoppers and the end

    def __repr__(self) -> str:
        return f"<Listener on port {self.port}>"

    @property
    def port(self) -> int:
        """The UDP port to connect to."""
        return self.worker.port

    def accept(self, *, timeout: Timeout = None) -> Endpoint:
        """The next new endpoint, if there is no handler. A time-out loses none.

        Raises:
            EndpointClosedError: The listener is closed, and its backlog is empty.
        """
        deadline = deadline_after(timeout)
        if self._handler is not None:
            raise RuntimeError("this listener gives its endpoints to its handler, not to accept()")
        if self._auto_accept:
            raise RuntimeError("with auto_accept=True, endpoints do not wait for accept()")
        while True:
            self._wait_for(lambda: bool(self._backlog) or self._closed, deadline)
            with self._host.driver.lock:
                if self._backlog:
                    return self._backlog.popleft()
                if self._closed:
                    closed = EndpointClosedError(f"the listener on {self._host.name} is closed")
                    raise copy(self._host.guard.failure or closed)

    def serve_forever(self, *, timeout: Timeout = None) -> None:
        """Wait until it is closed, or its `shutdown` is over. Ctrl-C or a time-out closes it."""
        deadline = deadline_after(timeout)
        try:
            self._wait_for(lambda: self._closed and not self._stoppers, deadline)
        finally:
            self.close()
        if (failure := self._host.guard.failure) is not None:
            raise copy(failure)

    def close(self) -> None:
        """Stop accepting. Endpoints live on, also those that still wait for `accept`."""
        if not (self._host.forked or self._host.hands_over(self.close)):
            with self._host.driver.lock:
                self._end()
            self._host.join()

    def shutdown(self, grace: float = 10) -> None:
        """Stop accepting, and end each endpoint without losing a request or its answer.

        What is left after `grace` seconds is aborted, with a warning.
        """
        deadline = monotonic() + arguments.duration(grace, "grace")
        host, caller = self._host, threading.current_thread()
        if host.hands_over(partial(self.shutdown, grace)):
            return
        try:
            with host.driver.lock:
                self._stoppers.add(caller)
                self._end()
                for endpoint in list(self._endpoints):
                    host.tidy(endpoint._connection.request_eof, monotonic())
                watch = ReadingWatch(host.engine, lag=TICK)
            while left := self._unfinished(watch, began := monotonic()):
                if (now := monotonic()) >= deadline:
                    break
                # Not a sleep, as this may be a signal handler that has broken into the leader's.
                host.driver.wait(Operation(), now + rest_after_look(began, now, deadline))
            if left:
                host.log("warning", "aborting endpoints that outlast the shutdown", count=len(left))
                for endpoint in left:
                    endpoint.abort()
        finally:
            with host.driver.lock:
                self._stoppers.discard(caller)
                self._tell_watchers()
        host.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._host.forked:
            return
        if error_type in (None, EndpointClosedError):  # as `accept` raises in a shutdown
            self._wait_for(lambda: not self._stoppers, math.inf)
        with self._host.driver.lock:
            self._end()
            self._backlog.clear()
            endpoints, threads = list(self._endpoints), list(self._threads)
        self.worker._close_all(endpoints, threads, error_type is not None, math.inf)
        self._host.join()

    def _wait_for(self, condition: Callable[[], bool], deadline: float) -> None:
        """This drives nothing, or each handler would have to be woken by it for each message."""
        lock, gate = self._host.driver.lock, threading.Lock()
        try:
            while True:
                with lock:
                    if condition():
                        return
                    gate.acquire(blocking=False)
                    self._watchers.add(gate)
                if (left := deadline - monotonic()) <= 0:
                    raise TimeoutError("timed out")
                gate.acquire(timeout=min(left, LONGEST_SLEEP))
        finally:
            with lock:
                self._watchers.discard(gate)

    def _unfinished(self, watch: ReadingWatch, now: float) -> set[Endpoint]:
        """What a shutdown still waits for, which is no handler that is in a shutdown itself."""
        with self._host.driver.lock:
            in_hand = {each for reader in self.worker._readers for each in reader.may_answer()}
            busy, live = {each for each in in_hand if each._listener is self}, set(self._endpoints)
            if self._handler is None:
                unowned = live if self._auto_accept else live.intersection(self._backlog)
                for endpoint in unowned - busy:
                    if watch.has_answered(endpoint._connection, now):
                        self._host.tidy(endpoint._connection.close)
            if watch.is_reading(now) or in_hand:
                busy.update(each for each in self._departed if not each._connection.read_out)
            stopping = {self._threads.get(thread) for thread in self._stoppers}
            return {*live, *self._threads.values(), *busy} - stopping

    def _ask_screen(self, request: ConnectionRequest) -> Refusal | None:
        """On the thread for callbacks."""
        try:
            return refusals.by_screen(self._screen, plain_address(request.address))
        except BaseException as error:
            self._host.log("error", "a listener's screen failed", exc_info=error)
            return refusals.SCREEN_FAILED

    def _serve(self, handler: Handler, endpoint: Endpoint) -> None:
        try:
            _run_handler(handler, endpoint)
        finally:
            if not self._host.forked:
                with self._host.driver.lock:
                    del self._threads[threading.current_thread()]

    # With the lock held.

    def _refusal(self) -> Refusal | None:
        return refusals.by_backlog(self._backlog, self.worker.config.accept_backlog)

    def _welcome(self, endpoint: Endpoint) -> None:
        self._endpoints[endpoint] = None
        endpoint._listener = self
        if self._handler is not None:
            thread = threading.Thread(
                target=self._context.copy().run,
                args=(self._serve, self._handler, endpoint),
                name=f"aioucx {self._host.name} handler",
                daemon=True,
            )
            try:
                thread.start()
            except RuntimeError as error:  # no thread is to be had
                self._host.log("error", "a handler failed", exc_info=error)
                self._host.tidy(endpoint._connection.abort)
            else:
                self._threads[thread] = endpoint
                self.worker._threads.add(thread)
        elif not self._auto_accept:
            self._backlog.append(endpoint)
            self._tell_watchers()

    def _handle_closed(self, endpoint: Endpoint) -> None:
        del self._endpoints[endpoint]
        if self._auto_accept and not endpoint._connection.read_out:
            self._departed.add(endpoint)

    def _tell_watchers(self) -> None:
        while self._watchers:
            self._watchers.pop().release()

    def _end(self) -> None:
        self._closed = True
        self._tell_watchers()
        self.worker._stop_listening(self)


def _run_handler(handler: Handler, endpoint: Endpoint) -> None:
    connection, log = endpoint._connection, endpoint._host.log
    try:
        handler(endpoint)
    except BaseException as error:
        if not is_orderly_end(connection, error):
            if not is_peers_doing(connection, error):
                log("error", "a handler failed", exc_info=error, **connection.log_fields)
            endpoint.abort()
            return
    closed_already = connection.discarded
    endpoint._host.tidy(connection.close)  # a loss is left to the log
    endpoint._wait_ended(math.inf)
    if not closed_already and (count := connection.discarded_messages):
        event = "a handler returned with messages unread, which are discarded"
        log("warning", event, count=count, **connection.log_fields)
