"""The listener: a worker's open door, and what becomes of those who come through it."""

import asyncio
import weakref
from collections import OrderedDict, deque
from typing import TYPE_CHECKING, Any, Self

from aioucx.api import arguments, refusals
from aioucx.api.endpoint import Endpoint
from aioucx.api.handlers import Handler, serve
from aioucx.api.refusals import Screen
from aioucx.api.shutdown import Shutdown
from aioucx.engine import Refusal
from aioucx.errors import EndpointClosedError

if TYPE_CHECKING:
    from aioucx.api.worker import Worker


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
        self._departed = weakref.WeakSet[Endpoint]()  # ended with unread messages, if auto_accept
        self._stoppers: set[asyncio.Task[Any] | None] = set()  # the callers of `shutdown`
        self._no_stoppers = asyncio.Event()
        self._no_stoppers.set()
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
                failure = self._host.guard.failure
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
        """Wait until the listener is closed, or its `shutdown` is over. Cancelling this closes it.

        Raises:
            PeerLostError: Its worker failed, as an exception broke into its work.
        """
        try:
            await self._closed.wait()
            await self._no_stoppers.wait()
        finally:
            self.close()
        if (failure := self._host.guard.failure) is not None:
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

        Endpoints that `accept` has returned are yours to close. With `auto_accept`, each is closed
        once its last message is read, and the reader has come back for more.
        """
        grace = arguments.duration(grace, "grace")
        self._host.check_caller()
        self._stoppers.add(caller := asyncio.current_task())
        self._no_stoppers.clear()
        try:
            self.close()
            await Shutdown(self).run(grace)
        finally:
            self._stoppers.discard(caller)
            if not self._stoppers:
                self._no_stoppers.set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        worker, hurry = self.worker, error_type is not None
        self._host.check_caller()
        self.close()
        try:
            if error_type is None or issubclass(error_type, EndpointClosedError):  # from `accept`
                await self._no_stoppers.wait()
        except asyncio.CancelledError:
            hurry = True
            raise
        finally:
            self._backlog.clear()
            await worker._close_all(list(self._endpoints), self._serving_tasks(), hurry, True)
        if self._host.closing and worker._tasks.keys() - {asyncio.current_task()}:
            await worker._close_all([], worker._tasks, hurry, patient=True)

    def _refusal(self, address: tuple[str, int], screened: bool) -> Refusal | None:
        """Why a client is refused, if it is. One back from a TLS handshake is `screened`."""
        if refusal := refusals.by_backlog(self._backlog, self.worker.config.accept_backlog):
            return refusal
        try:
            return None if screened else refusals.by_screen(self._screen, address)
        except Exception as error:
            self._host.log("error", "a listener's screen failed", exc_info=error)
            return refusals.SCREEN_FAILED

    def _welcome(self, endpoint: Endpoint) -> None:
        self._endpoints[endpoint] = None
        endpoint._listener = self
        if self._handler is not None:
            self.worker._start_task(serve(self._handler, endpoint), endpoint)
        elif not self._auto_accept:
            self._backlog.append(endpoint)
            self._wake_acceptor()
            self._host.scheduler.note_runnable()

    def _handle_closed(self, endpoint: Endpoint) -> None:
        del self._endpoints[endpoint]
        if self._auto_accept and not endpoint._connection.read_out:
            self._departed.add(endpoint)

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

    def _serving_tasks(self) -> dict[asyncio.Task[None], Endpoint]:
        return {task: each for task, each in self.worker._tasks.items() if each._listener is self}
