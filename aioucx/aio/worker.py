"""The worker: one UDP socket, one receive budget and one matching domain."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from ssl import SSLContext
from typing import Any, Self, TypeVar

from aioucx.aio import active, dialing
from aioucx.aio.driver import LoopDriver
from aioucx.aio.endpoint import Endpoint
from aioucx.aio.listener import Listener
from aioucx.aio.probe import Probe
from aioucx.aio.reader import MessageReader
from aioucx.base import arguments
from aioucx.base.arguments import BufferLike
from aioucx.base.connecting import Connecting
from aioucx.base.listener import Screen
from aioucx.base.message import Message
from aioucx.base.rma import Region
from aioucx.base.steps import Steps
from aioucx.base.worker import BaseWorker
from aioucx.config import Config
from aioucx.engine import ALL_BITS, ALL_PEERS, Connection, Job
from aioucx.net.udp import UdpSocket
from aioucx.runtime.interrupts import interruptible
from aioucx.runtime.system import System

Handler = Callable[[Endpoint], Awaitable[object]]

_Result = TypeVar("_Result")


class Worker(BaseWorker[Endpoint, Message[Any], Probe]):
    """One UDP socket on the running loop, with the endpoints that share it.

    It is an async context manager. A `host` of `"0.0.0.0"` is every IPv4 address, and `"::"` every
    address of both families. Looking up a host name blocks the loop.

    With `reuse_port`, several workers of the same user can bind the same host and port, if each
    sets it. New clients are spread over those that listen.

    Attributes:
        config: Its settings.
        host: The address that it is bound to.
        port: The port that it is bound to.

    Raises:
        ConnectError: The host is unknown or is another machine, or the port is in use.
        UnsupportedError: `reuse_port` cannot work here. It needs Linux.
    """

    _driver: LoopDriver
    _endpoint_type = Endpoint

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        config: Config | None = None,
        reuse_port: bool = False,
    ):
        asyncio.get_running_loop()
        self._am_handlers: dict[int, active.Handler] = {}
        self._unhandled: dict[Endpoint, None] = {}  # with active messages that may lack a handler
        super().__init__(host, port, config=config, reuse_port=reuse_port)
        self._scheduler = self._driver.scheduler

    def listen(
        self,
        handler: Handler | None = None,
        *,
        screen: Screen | None = None,
        auto_accept: bool = False,
        ssl: SSLContext | None = None,
    ) -> Listener:
        """Start to accept connections. A worker has one listener at a time.

        Args:
            handler: An async function, run as one task for each endpoint. When it returns, the
                endpoint is closed. If it raises, the exception is logged, and the peer gets
                `PeerLostError` after the messages that were sent. In both cases unread messages are
                discarded. Without a handler, call `Listener.accept`.
            screen: A plain function that is given each client's host and port. It returns
                `None` to admit it, or a reason, which the client gets in its `ConnectError`.
            auto_accept: For a program that reads with `Worker.recv` or `messages`. There is no
                handler and no backlog, and an endpoint lives until its peer has closed and all
                that it sent is read.
            ssl: A server's `SSLContext`. Every client then needs TLS 1.3. So do clients that use a
                packed address, even after the listener has closed.
        """
        return self._listen(Listener, handler, screen, auto_accept, ssl)

    async def connect(
        self,
        host: str,
        port: int,
        *,
        wait: bool = False,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
    ) -> Endpoint:
        """Connect to a listener. Cancelling leaves no connection behind.

        With `wait`, keep trying until `connect_timeout` while nobody listens there, or the name
        does not exist. Each try looks the name up again.

        For TLS 1.3, pass a client's `SSLContext` as `ssl`, or `True` for the system's defaults. The
        server's certificate must name `server_hostname`, by default `host`.

        Raises:
            ConnectError: The host is unknown, silent or unreachable, it refused, or its
                certificate is not accepted.
            ConfigError: `ssl` cannot be used, or the worker has a `key_file` too.
        """
        return await dialing.connect(Connecting(self, host, port, wait, ssl, server_hostname))

    async def connect_address(
        self,
        packed: BufferLike,
        *,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
    ) -> Endpoint:
        """Connect to the worker that packed this address. Cancelling leaves no connection behind.

        That worker needs no listener, as its `recv` gets the messages. If it has one, the
        connection goes through it like any other. `ssl` and `server_hostname` are as in `connect`.
        """
        return await dialing.connect(Connecting.to_packed(self, packed, ssl, server_hostname))

    async def recv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Message[bytearray]:
        """As `Endpoint.recv`, from any endpoint, serving them in turn. Cancelling loses nothing.

        It raises when the worker closes, but not when a peer fails or resets.
        """
        if mask is ALL_BITS and max_size is None and (message := self._try_recv(tag, ALL_PEERS)):
            return message
        return await self._run(self._recv(tag, mask, max_size))

    async def recv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Message[memoryview]:
        """As `Endpoint.recv_into`, from any endpoint. Cancelling loses nothing."""
        return await self._run(self._recv_into(buffer, tag, mask))

    def messages(self, peers: int | None = None) -> AsyncIterator[Message[bytearray]]:
        """Iterate over what `recv` gives, until the worker closes. Cancelling loses nothing.

        With `peers`, it also ends once that many peers have closed or sent an EOF, and you have
        read their messages. Peers that ended before this call count too.

        Raises:
            PeerLostError: At the end of the loop, if one of those peers did not end cleanly.
        """
        return MessageReader(self, peers)

    def set_am_handler(self, id: int, handler: active.Handler | None) -> None:
        """Set the function, async or plain, that gets each `ActiveMessage` with this id.

        One endpoint's handlers run one at a time, in the order of sending. A message whose id has
        no handler waits for one. If a handler raises, that is logged and the endpoint lives on.
        """
        arguments.function(handler, "handler")
        id = arguments.unsigned(id, "id", active.ID_BITS)
        self._driver.check_caller()
        if handler is None:
            self._am_handlers.pop(id, None)
            return
        self._am_handlers[id] = handler
        for endpoint in list(self._unhandled):
            self._start_handling(endpoint)

    def map_memory(
        self, buffer: BufferLike, *, read: bool = True, write: bool = True, background: bool = False
    ) -> Region:
        """Let peers that hold the region's key get from this buffer, put into it, or both.

        Peers can access it only while your tasks are at an `await`. With `background`, the thread
        of `progress="thread"` serves them too, so the buffer may change while you compute.
        """
        guarded = self._driver.loan is not None and not background
        return self._map_memory(buffer, read, write, guarded)

    async def close(self) -> None:
        """Close the listener and every endpoint, and wait for their handlers.

        If an endpoint cannot deliver its messages, that is logged. To get an exception, close the
        endpoint yourself first. Cancelling this call aborts the worker.
        """
        await self._finish(self._close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, error_type: object, error: BaseException | None = None, *_: object
    ) -> None:
        await self._finish(self._leave(error))

    def _run(self, steps: Steps[_Result]) -> Awaitable[_Result]:
        return self._scheduler.run(steps, self._engine)

    def _finish(self, steps: Steps[None] | None) -> Awaitable[None]:
        return self._scheduler.finish(steps, self._engine)

    def _try_recv(self, tag: int | None, peers: int) -> Message[bytearray] | None:
        """The next message, if that takes no waiting."""
        engine = self._engine
        if (tag is None or type(tag) is int) and engine.unread and not self._scheduler.must_pause():
            limit = self.config.max_message_size
            if found := self._guard.run(engine.try_recv, tag, limit, peers):
                connection, (sent_tag, data, _) = found
                return Message(data, sent_tag, self._endpoint_of(connection))
        return None

    def _make_driver(self, world: System, udp: UdpSocket) -> LoopDriver:
        return LoopDriver(self.config, world, udp, self)

    def _caller(self) -> object:
        return asyncio.current_task(self._driver.loop)

    # Handlers.

    def _start_task(self, job: Job, work: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        """Any task's poll may bring us here, so this neither begins eagerly nor has its context."""
        if has_loop := not self._driver.loop.is_closed():
            self._scheduler.note_runnable()
            context = self._handler_context.copy()
            job.runner = asyncio.Task(work(), loop=self._driver.loop, context=context)
        return has_loop

    def _start_handler(self, job: Job) -> None:
        def end(task: asyncio.Task[None]) -> None:
            self._end_handler(
                job, asyncio.CancelledError() if task.cancelled() else task.exception()
            )

        if self._start_task(job, partial(_serve, job.handler, self._endpoint_of(job.connection))):
            job.runner.add_done_callback(end)

    def _start_handling(self, endpoint: Endpoint) -> None:
        def end(task: asyncio.Task[None]) -> None:
            if endpoint._am_job is job:  # it was cancelled before it began
                endpoint._am_job = None
            self._driver.run_cleanup(self._driver.lifecycle.end_job, job, "")

        if endpoint._am_job is None and self._am_handlers:
            job = Job(endpoint._connection)
            if self._start_task(job, partial(active.handle_all, endpoint, self._am_handlers)):
                endpoint._am_job = job
                job.runner.add_done_callback(end)
                self._driver.run_cleanup(self._driver.lifecycle.jobs.add, job)

    def _handle_closed(self, connection: Connection) -> None:
        if self._am_handlers or not connection.has_active_messages:
            self._unhandled.pop(self._endpoint_of(connection), None)
        super()._handle_closed(connection)

    def _handle_active_message(self, connection: Connection) -> None:
        self._unhandled[endpoint := self._endpoint_of(connection)] = None
        self._start_handling(endpoint)


@interruptible
async def _serve(handler: Handler, endpoint: Endpoint) -> None:
    if inspect.isawaitable(result := handler(endpoint)):
        await result
