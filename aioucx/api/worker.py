"""The worker: one UDP socket, one receive budget and one matching domain."""

import asyncio
import contextvars
import math
import weakref
from collections.abc import AsyncIterator, Collection, Coroutine
from copy import copy
from functools import partial
from ssl import SSLContext
from time import monotonic
from typing import Any, Self, cast

from aioucx.api import active, address, arguments, log, tls
from aioucx.api.arguments import BufferLike
from aioucx.api.dialing import HandshakeLimiter, dial, first_success
from aioucx.api.endpoint import Endpoint
from aioucx.api.handlers import Handler
from aioucx.api.host import GRACE, Host
from aioucx.api.listener import Listener
from aioucx.api.message import Message
from aioucx.api.probe import Probe
from aioucx.api.reader import MessageReader
from aioucx.api.refusals import Screen
from aioucx.api.rma import Region
from aioucx.config import Config
from aioucx.credentials import Credentials
from aioucx.engine import (
    ALL_BITS,
    ALL_PEERS,
    NOT_LISTENING,
    Address,
    Connection,
    ConnectionRequest,
    Refusal,
    Upcalls,
)
from aioucx.errors import EndpointClosedError
from aioucx.inspection import WorkerSnapshot
from aioucx.net import names
from aioucx.net.udp import SocketFeatures
from aioucx.stats import Stats


class Worker:
    """One UDP socket on the running loop, with the endpoints that share it.

    It is an async context manager. A `host` of `"0.0.0.0"` is every IPv4 address, and `"::"`
    every address of both families. A name is looked up at once, which blocks.

    Attributes:
        config: Its settings.
        host: The address that it is bound to.
        port: The port that it is bound to.

    Raises:
        ConnectError: The host is unknown or not this one, or the port is in use.
    """

    def __init__(self, host: str = "127.0.0.1", port: int = 0, *, config: Config | None = None):
        asyncio.get_running_loop()
        self.config: Config = arguments.checked_config(config)
        tls.check_key_file(self.config)
        udp = address.bind(host, port, self.config)
        self.host: str = udp.address[0]
        self.port: int = udp.address[1]
        self._features = udp.features
        self._private = False  # if so, it ends with its last listener or endpoint
        self._endpoints: dict[int, Endpoint] = {}  # the live ones, by their connection's id
        self._listener: Listener | None = None
        self._limiters = weakref.WeakValueDictionary[Address, HandshakeLimiter]()
        self._tasks: dict[asyncio.Task[None], Endpoint] = {}  # handlers, and whom they serve
        self._readers = weakref.WeakSet[MessageReader]()
        self._task_context = contextvars.copy_context()
        self._am_handlers: dict[int, active.Handler] = {}
        self._unhandled: set[Endpoint] = set()  # with active messages that lack a handler, perhaps
        self._host = Host(udp, self.config, self)
        self._engine = self._host.engine

    def __del__(self) -> None:
        if hasattr(self, "_host"):  # else `__init__` raised
            self._host.abandon()

    def __repr__(self) -> str:
        return f"<Worker on {self._host.name}{', closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        """Whether it is closed, or closing."""
        return self._host.closing

    @property
    def endpoints(self) -> tuple[Endpoint, ...]:
        """Those whose connections have not ended."""
        return tuple(self._endpoints.values())

    def features(self) -> SocketFeatures:
        """What its socket got from the kernel."""
        return self._features

    def stats(self) -> Stats:
        """A snapshot of its counters, which sum those of its endpoints, past ones too."""
        return self._engine.stats(self._host.socket.drops)

    def inspect(self) -> WorkerSnapshot:
        """Why it is stuck or slow, in a few of its endpoints. Print it. Any thread may ask."""
        return self._engine.inspect(self._host.name, self._host.socket.drops, monotonic())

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
            handler: An async function, run as one task for each endpoint. When it returns the
                endpoint is closed; when it raises, that is logged and the endpoint is aborted.
                Either discards its unread messages, with a warning.
                Without one, call `Listener.accept`.
            screen: A plain function that is given each client's host and port. It returns
                `None` to admit it, or a reason, which the client gets in its `ConnectError`.
            auto_accept: For a program that reads with `Worker.recv` or `messages`. There is no
                handler and no backlog, and an endpoint lives until its peer has closed and all
                that it sent is read.
            ssl: A server's context, with which every client needs TLS 1.3. That holds for packed
                addresses too, and for them outlasts the listener.
        """
        self._check_open()
        arguments.function(handler, "handler")
        arguments.function(screen, "screen")
        if auto_accept and handler is not None:
            raise ValueError("auto_accept=True is for a listener without a handler")
        if self._listener is not None:
            raise RuntimeError(f"the worker on {self._host.name} already has a listener")
        self._host.guard.run(self._engine.require_tls, tls.for_listening(ssl, self.config))
        self._listener = Listener(self, handler, screen, auto_accept)
        self._task_context = contextvars.copy_context()
        self._host.worker = lambda: self  # a server goes on even if nobody refers to it
        return self._listener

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

        With `wait`, keep trying while nobody listens there, until `connect_timeout`.

        With `ssl`, a client's context or `True` for the system's defaults, the connection has
        TLS 1.3 or fails. The server's certificate must name `server_hostname`, by default `host`.

        Raises:
            ConnectError: The host is unknown, silent or unreachable, it refused, or its
                certificate is not accepted.
            ConfigError: `ssl` cannot be used, or the worker has a `key_file` too.
        """
        candidates = await names.resolve(host, port)
        credentials = tls.for_connecting(ssl, server_hostname, host, self.config)
        return await self._connect(candidates, b"", credentials, wait)

    def pack_address(self, host: str | None = None) -> bytes:
        """This worker's address, for `connect_address`. It names this worker, not only its port.

        `host` is where peers find it. By default that is the address that it is bound to, or
        this machine's name if that is a wildcard.
        """
        return address.pack(address.public_host(host, self.host), self.port, self._engine.worker_id)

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
        host, port, worker_id = address.unpack(packed)
        candidates = await names.resolve_on_any_link(host, port)
        credentials = tls.for_connecting(ssl, server_hostname, host, self.config)
        return await self._connect(candidates, worker_id, credentials, False)

    async def recv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Message[bytearray]:
        """As `Endpoint.recv`, from any endpoint, serving them in turn. Cancelling loses nothing.

        One peer's failure or reset never makes it raise. Closing the worker does.
        """
        limit = self.config.max_message_size
        if max_size is not None:
            limit = arguments.size_limit(max_size, limit)
        return await self._receive(tag, mask, limit, None, ALL_PEERS)

    async def recv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Message[memoryview]:
        """As `Endpoint.recv_into`, from any endpoint. Cancelling loses nothing."""
        with arguments.writable(buffer) as view:
            return await self._receive(tag, mask, len(view), view, ALL_PEERS)

    def messages(self, peers: int | None = None) -> AsyncIterator[Message[bytearray]]:
        """Iterate over what `recv` gives, until the worker closes. Cancelling loses nothing.

        With `peers`, it also ends once that many endpoints, past ones too, have closed or sent an
        EOF, and all that they sent is read.

        Raises:
            PeerLostError: At that end, if one of those endpoints was lost.
        """
        return MessageReader(
            self, ALL_PEERS if peers is None else arguments.unsigned(peers, "peers", 61)
        )

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> Probe | None:
        """As `Endpoint.probe`, over all endpoints."""
        tag, mask = arguments.tag_and_mask(tag, mask)
        probed = self._host.guard.run(self._engine.probe, tag, mask, bool(remove))
        return None if probed is None else Probe(self._endpoint_of(probed.connection), probed)

    def set_am_handler(self, id: int, handler: active.Handler | None) -> None:
        """Set the function, async or plain, that gets each `ActiveMessage` with this id.

        One endpoint's handlers run one at a time, in the order of sending. A message whose id has
        no handler waits for one. If a handler raises, that is logged and the endpoint lives on.
        """
        arguments.function(handler, "handler")
        id = arguments.unsigned(id, "id", active.ID_BITS)
        self._host.check_caller()
        if handler is None:
            self._am_handlers.pop(id, None)
            return
        self._am_handlers[id] = handler
        for endpoint in self._unhandled:
            self._start_handling(endpoint)

    def map_memory(
        self, buffer: BufferLike, *, read: bool = True, write: bool = True, background: bool = False
    ) -> Region:
        """Let peers that hold the region's key get from this buffer, put into it, or both.

        They reach it only while your tasks are at an `await`. With `background`, the thread of
        `progress="thread"` serves them too, so the buffer may change while you compute.
        """
        self._check_open()
        guard = self._host.standby is not None and not background
        return Region(self._host, buffer, read, write, guard)

    async def close(self) -> None:
        """Close the listener and every endpoint, and join their handlers. Cancelling it aborts.

        An endpoint that cannot flush is logged, not raised: close it yourself to be told.
        """
        await self._close(hurry=False, patient=False)

    def abort(self) -> None:
        """Abort every endpoint, and free the port at once."""
        if not self._host.forked:
            self._host.check_caller()
            self._refuse_more()
            for endpoint in self.endpoints:
                endpoint.abort()
            self._stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._close(hurry=error_type is not None, patient=True)

    def _check_open(self) -> None:
        self._host.check_caller()
        if self.closed:
            raise EndpointClosedError(f"the worker on {self._host.name} is closed")

    async def _connect(
        self,
        candidates: list[names.Candidate],
        worker_id: bytes,
        credentials: Credentials | None,
        wait: bool,
    ) -> Endpoint:
        self._check_open()
        await log.load_ahead()
        attempts = [partial(dial, self, each, worker_id, credentials) for each in candidates]
        return await first_success(attempts, self.config.connect_timeout if wait else None)

    async def _receive(
        self, tag: int | None, mask: int, limit: int, buffer: memoryview | None, peers: int
    ) -> Message[Any]:
        host, engine = self._host, self._engine
        if (
            buffer is None
            and mask is ALL_BITS
            and (tag is None or type(tag) is int)
            and engine.unread
            and not host.scheduler.must_pause()
            and (found := host.guard.run(engine.try_recv, tag, limit, peers))
        ):
            connection, (sent_tag, data, _) = found
            return Message(data, sent_tag, self._endpoint_of(connection))
        tag, mask = arguments.tag_and_mask(tag, mask)
        receive = host.guard.run(engine.recv, tag, mask, limit, buffer, peers)
        await host.scheduler.wait(receive, engine)
        if receive.error is not None:
            raise copy(receive.error)
        return Message(cast(Any, receive.data), receive.tag, self._endpoint_of(receive.connection))

    def _endpoint_of(self, connection: Upcalls | None) -> Endpoint:
        assert connection is not None
        return self._endpoints.get(connection.id) or cast(Endpoint, connection.holder)

    def _start_task(
        self, work: Coroutine[Any, Any, None], endpoint: Endpoint
    ) -> asyncio.Task[None]:
        """Any task's poll may bring us here, so this neither begins eagerly nor has its context."""
        self._host.scheduler.note_runnable()
        task = asyncio.Task(work, loop=self._host.loop, context=self._task_context.copy())
        self._tasks[task] = endpoint
        task.add_done_callback(self._tasks.pop)
        return task

    def _start_handling(self, endpoint: Endpoint) -> None:
        if endpoint._am_task is None and self._am_handlers:
            work = active.handle_all(endpoint, self._am_handlers)
            endpoint._am_task = self._start_task(work, endpoint)

    # What its host tells it.

    def _screen(self, request: ConnectionRequest) -> Refusal | None:
        if self._listener is not None:
            return self._listener._refusal(names.plain_address(request.address), request.secured)
        return None if request.by_packed_address else NOT_LISTENING

    def _admits_unasked(self, request: ConnectionRequest, unseen: int) -> bool:
        """Whether a client may surely come in, besides `unseen` others. Any thread may ask."""
        if (listener := self._listener) is None:
            return request.by_packed_address
        queues = listener._handler is None and not listener._auto_accept
        full = queues and len(listener._backlog) + unseen >= self.config.accept_backlog
        return (listener._screen is None or request.secured) and not full

    def _handle_opened(self, connection: Connection, accepted: bool) -> None:
        self._endpoints[connection.id] = endpoint = Endpoint(self, connection)
        if accepted and self._listener is not None:
            self._listener._welcome(endpoint)

    def _handle_closed(self, connection: Connection) -> None:
        connection.holder = endpoint = self._endpoints.pop(connection.id)  # for its unread messages
        if endpoint._listener is not None:
            endpoint._listener._handle_closed(endpoint)
        if self._am_handlers or not connection.has_active_messages:
            self._unhandled.discard(endpoint)
        self._end_if_idle()

    def _handle_active_message(self, connection: Connection) -> None:
        self._unhandled.add(endpoint := self._endpoint_of(connection))
        self._start_handling(endpoint)

    def _handle_failure(self) -> None:
        for endpoint in self.endpoints:
            self._handle_closed(endpoint._connection)
        if self._listener is not None:
            self._listener._end()

    # Endings.

    def _stop_listening(self, listener: Listener) -> None:
        if self._listener is listener:
            self._listener = None
            self._host.tidy(self._engine.reject_unfinished, NOT_LISTENING)
            self._host.worker = weakref.ref(self)
            self._end_if_idle()

    def _end_if_idle(self) -> None:
        if self._private and self._engine.is_idle and not (self._endpoints or self._listener):
            self._host.close()

    def _refuse_more(self) -> None:
        self._host.refuse_more()
        if self._listener is not None:
            self._listener.close()

    def _stop(self) -> None:
        """Drop what ended endpoints left unread, and stop with the last connection."""
        self._host.tidy(self._engine.discard_unread)
        self._unhandled.clear()
        self._host.close()

    async def _close(self, hurry: bool, patient: bool) -> None:
        self._host.check_caller()
        self._refuse_more()
        try:
            await self._close_all(self.endpoints, self._tasks, hurry, patient)
        finally:
            self._stop()

    async def _close_all(
        self,
        endpoints: Collection[Endpoint],
        tasks: Collection[asyncio.Task[None]],
        hurry: bool,
        patient: bool,
    ) -> None:
        """Close endpoints side by side, and join the tasks that serve them. A loss is only logged.

        Those that have ended already keep their unread messages until the tasks are done.
        Cancelling aborts, unless it is `patient`: then the closes go on in the background.
        """
        host, caller = self._host, asyncio.current_task()
        try:
            deadline = monotonic() + GRACE if hurry else math.inf
            for endpoint in endpoints:
                if not endpoint._connection.peer_has_ended:
                    host.tidy(endpoint._connection.close, deadline)
            for endpoint in endpoints:
                await endpoint._wait_ended()
            await self._join({task for task in tasks if task is not caller}, hurry)
        except BaseException:
            for endpoint in endpoints:
                if patient:
                    host.tidy(endpoint._connection.close, monotonic() + GRACE)
                else:
                    endpoint.abort()
            for task in tasks:
                if task is not caller:
                    task.cancel()
            raise
        await self._abort_all(endpoints, {task for task in tasks if task is not caller})

    async def _join(self, tasks: set[asyncio.Task[None]], hurry: bool) -> None:
        """Wait for handlers, for as long as they keep reading messages."""
        while tasks:
            unread = self._engine.unread_bytes
            _, tasks = await asyncio.wait(tasks, timeout=GRACE)
            if tasks and (hurry or self._engine.unread_bytes >= unread):
                self._host.log(
                    "warning", "cancelling handlers that outlast the close", count=len(tasks)
                )
                break

    async def _abort_all(
        self, endpoints: Collection[Endpoint], tasks: set[asyncio.Task[None]]
    ) -> None:
        for endpoint in endpoints:
            endpoint.abort()
        if running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running)
