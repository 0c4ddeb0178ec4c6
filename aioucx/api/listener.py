"""The listener: a worker's open door, and what becomes of those who come through it."""

import asyncio
import contextlib
import inspect
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TYPE_CHECKING, Self

from aioucx.api import arguments
from aioucx.api.endpoint import Endpoint
from aioucx.api.host import GRACE
from aioucx.errors import EndpointClosedError, Error

if TYPE_CHECKING:
    from aioucx.api.worker import Worker

Handler = Callable[[Endpoint], Awaitable[object]]
Screen = Callable[[tuple[str, int]], str | None]

SHUTDOWN_TICK = 0.01  # seconds between a shutdown's looks at endpoints that have no handler
ANSWER_TIME = 1.0  # seconds for which it lets a worker's reader answer the last message


class Listener:
    """Accepts connections to a worker.

    Leaving `async with` closes it and its endpoints, and joins their handlers. One that then
    neither ends nor reads a message for three seconds is cancelled, with a warning in the log.
    To answer all that was asked first, call `shutdown`.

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
        self._closed = asyncio.Event()
        self._endpoints: dict[Endpoint, None] = {}  # the live ones
        self._tasks: dict[asyncio.Task[None], Endpoint] = {}
        self._backlog: deque[Endpoint] = deque()
        self._acceptors: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    def __repr__(self) -> str:
        return f"<Listener on port {self.port}>"

    @property
    def port(self) -> int:
        """The UDP port to connect to."""
        return self.worker.port

    async def accept(self) -> Endpoint:
        """The next new endpoint, if there is no handler. Cancelling loses none.

        Raises:
            EndpointClosedError: The listener is closed, and its backlog is empty.
        """
        self._host.check_caller()
        if self._handler is not None:
            raise RuntimeError("this listener gives its endpoints to its handler, not to accept()")
        if self._auto_accept:
            raise RuntimeError("with auto_accept=True, endpoints do not wait for accept()")
        while not self._backlog:
            if self._closed.is_set():
                failure = self._host.barrier.failure
                if failure is not None:
                    raise type(failure)(*failure.args)
                raise EndpointClosedError(f"the listener on {self._host.name} is closed")
            self._acceptors[future := self._host.loop.create_future()] = None
            try:
                await future
            except BaseException:
                self._acceptors.pop(future, None)
                if self._backlog:  # we may have been woken for it
                    self._wake_acceptor()
                raise
        return self._backlog.popleft()

    async def serve_forever(self) -> None:
        """Wait until the listener is closed. Cancelling this closes it.

        Raises:
            PeerLostError: Its worker failed, as an exception broke into its work.
        """
        try:
            await self._closed.wait()
        finally:
            self.close()
        if (failure := self._host.barrier.failure) is not None:
            raise type(failure)(*failure.args)

    def close(self) -> None:
        """Stop accepting. Endpoints live on, also those that still wait for `accept`."""
        if not self._host.forked and not self._closed.is_set():
            self._host.check_caller()
            self._end()

    async def shutdown(self, grace: float = 10) -> None:
        """Stop accepting, and end each endpoint without losing a request or its answer.

        Each peer is asked to send no more. Receives end behind what it had sent, handlers finish,
        and their replies are delivered. What is left after `grace` seconds is aborted, with a
        warning. Cancelling this only stops the waiting.
        """
        grace = arguments.duration(grace, "grace")
        host, caller = self._host, asyncio.current_task()
        host.check_caller()
        self.close()
        for endpoint in list(self._endpoints):
            host.tidy(endpoint._connection.request_eof, monotonic())
        deadline, read_out_at = monotonic() + grace, dict[Endpoint, float]()
        while True:
            tasks = {task for task in self._serving_tasks() if task is not caller}
            endpoints = [each for each in self._endpoints if not self._is_served_by(each, caller)]
            if not (tasks or endpoints) or (left := deadline - monotonic()) <= 0:
                break
            if self._handler is None:
                self._close_finished(endpoints, read_out_at)
            if tasks and self._handler is not None:
                await asyncio.wait(tasks, timeout=min(left, GRACE))
            else:
                await asyncio.sleep(min(left, SHUTDOWN_TICK))
        if tasks or endpoints:
            count = len({*endpoints, *(self._tasks[task] for task in tasks if task in self._tasks)})
            host.log("warning", "aborting endpoints that outlast the shutdown", count=count)
            await self.worker._abort_all(endpoints, tasks)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        worker, hurry = self.worker, error_type is not None
        self._host.check_caller()
        self.close()
        self._backlog.clear()
        await worker._close_all(list(self._endpoints), self._serving_tasks(), hurry, patient=True)
        if self._host.closing and worker._tasks - {asyncio.current_task()}:
            await worker._close_all([], worker._tasks, hurry, patient=True)

    def _refusal(self, address: tuple[str, int]) -> str | None:
        """Why a client is refused, if it is."""
        limit = self.worker.config.accept_backlog
        if len(self._backlog) >= limit:  # make room of those that have nothing left to offer
            self._backlog = deque(
                endpoint
                for endpoint in self._backlog
                if endpoint._connection.has_unread or not endpoint._connection.ended
            )
        if len(self._backlog) >= limit:
            return f"its listener's backlog is full (accept_backlog={limit})"
        try:
            reason = self._screen(address) if self._screen else None
            if reason is not None and not isinstance(reason, str):
                raise TypeError(f"screen must return a str or None, not {type(reason).__name__}")
        except Exception as error:
            self._host.log("error", "a listener's screen failed", exc_info=error)
            return "its listener's screen failed"
        return None if reason is None else reason or "its listener gave no reason"

    def _welcome(self, endpoint: Endpoint) -> None:
        self._endpoints[endpoint] = None
        endpoint._listener = self
        if self._handler is not None:
            task = self.worker._start_task(_serve(self._handler, endpoint))
            self._tasks[task] = endpoint
            task.add_done_callback(self._tasks.pop)
        elif not self._auto_accept:
            self._backlog.append(endpoint)
            self._wake_acceptor()
            self._host.scheduler.note_runnable()

    def _wake_acceptor(self) -> None:
        while self._acceptors:
            future, _ = self._acceptors.popitem(last=False)
            if not future.done():
                future.set_result(None)
                return

    def _end(self) -> None:
        if not self._host.loop.is_closed():
            self._closed.set()
            while self._acceptors:
                self._wake_acceptor()
        self.worker._stop_listening(self)

    def _serving_tasks(self) -> set[asyncio.Task[None]]:
        handling = (endpoint._am_task for endpoint in self._endpoints)
        return {*self._tasks, *(task for task in handling if task is not None)}

    def _is_served_by(self, endpoint: Endpoint, task: "asyncio.Task[None] | None") -> bool:
        return task is not None and (self._tasks.get(task) is endpoint or endpoint._am_task is task)

    def _close_finished(
        self, endpoints: list[Endpoint], read_out_at: dict[Endpoint, float]
    ) -> None:
        """Close those that no handler and no caller of `accept` will."""
        now, waiting = monotonic(), set(self._backlog)
        for endpoint in endpoints:
            connection = endpoint._connection
            if (
                (self._auto_accept or endpoint in waiting)
                and connection.cause is None
                and connection.has_eof
                and not (connection.has_unread or connection.is_fetching or endpoint._am_task)
            ):
                # A reader that is back for more has answered. Of one that is not, we cannot know.
                since = read_out_at.setdefault(endpoint, now)
                if self._host.engine.is_receiving or now >= since + ANSWER_TIME:
                    self._host.tidy(connection.close)


async def _serve(handler: Handler, endpoint: Endpoint) -> None:
    connection = endpoint._connection
    try:
        if inspect.isawaitable(result := handler(endpoint)):
            await result
        if connection.has_eof and endpoint._am_task is not None:
            await asyncio.wait([endpoint._am_task])  # closing would discard what it has yet to do
    except asyncio.CancelledError:
        await endpoint._close(GRACE, patient=True)
        raise
    except Exception as error:
        ending = connection.refusal is not None or connection.has_eof
        if ending and isinstance(error, EndpointClosedError):
            await endpoint._close(GRACE, patient=True)  # an orderly end, which was not caught
        elif connection.cause is None or error.args != connection.cause.args:
            endpoint._log("error", "a handler failed", exc_info=error)
            endpoint.abort()
        else:  # the peer is gone, which is logged already
            endpoint.abort()
    else:
        closed_already = connection.discarded
        try:
            with contextlib.suppress(Error):  # the loss is logged, and nobody is left to tell
                await endpoint._close(patient=True)
        finally:
            if not closed_already and (count := connection.discarded_messages):
                event = "a handler returned with messages unread, which are discarded"
                endpoint._log("warning", event, count=count)
