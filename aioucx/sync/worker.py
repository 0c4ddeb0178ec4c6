"""The blocking worker, and `listen` and `connect` for programs that need none of their own."""

import inspect
import math
import threading
import weakref
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from copy import copy
from functools import cache
from ssl import SSLContext
from time import monotonic
from typing import Any, Self, cast

from aioucx.api import address, arguments, tls
from aioucx.api.arguments import BufferLike
from aioucx.api.dialing import unreachable
from aioucx.api.host import GRACE
from aioucx.api.refusals import Screen
from aioucx.config import Config
from aioucx.credentials import Credentials
from aioucx.engine import (
    ALL_BITS,
    ALL_PEERS,
    NOT_LISTENING,
    Connection,
    ConnectionRequest,
    Operation,
    Receive,
    Refusal,
    Upcalls,
)
from aioucx.errors import EndpointClosedError
from aioucx.inspection import WorkerSnapshot
from aioucx.net import names
from aioucx.net.udp import SocketFeatures
from aioucx.stats import Stats
from aioucx.sync import dialing
from aioucx.sync.endpoint import Endpoint
from aioucx.sync.futures import Pending
from aioucx.sync.host import Host, Timeout, deadline_after
from aioucx.sync.listener import Handler, Listener
from aioucx.sync.message import Message, Probe
from aioucx.sync.reader import MessageReader


class Worker:
    """As `aioucx.Worker`, but blocking. A context manager.

    A thread moves its data while no call does, whatever `progress` says.

    Attributes:
        config: Its settings.
        host: The address that it is bound to.
        port: The port that it is bound to.
    """

    def __init__(self, host: str = "127.0.0.1", port: int = 0, *, config: Config | None = None):
        self.config: Config = arguments.checked_config(config)
        tls.check_key_file(self.config)
        udp = address.bind(host, port, self.config)
        self.host: str = udp.address[0]
        self.port: int = udp.address[1]
        self._features = udp.features
        self._private = False  # if so, it ends with its last listener or endpoint
        self._endpoints: dict[int, Endpoint] = {}  # the live ones, by their connection's id
        self._listener: Listener | None = None
        self._threads = weakref.WeakSet[threading.Thread]()  # of handlers
        self._readers = weakref.WeakSet[MessageReader]()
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
        """Why it is stuck or slow, in a few of its endpoints. Print it."""
        return self._engine.inspect(self._host.name, self._host.socket.drops, monotonic())

    def listen(
        self,
        handler: Handler | None = None,
        *,
        screen: Screen | None = None,
        auto_accept: bool = False,
        ssl: SSLContext | None = None,
    ) -> Listener:
        """Start to accept connections. A `handler` is a plain function, run in a new thread."""
        arguments.function(screen, "screen")
        arguments.function(handler, "handler")
        if inspect.iscoroutinefunction(handler):
            raise TypeError("handler must be a plain function: an async one is for aioucx.listen")
        if auto_accept and handler is not None:
            raise ValueError("auto_accept=True is for a listener without a handler")
        with self._host.driver.lock:
            self._check_open()
            if self._listener is not None:
                raise RuntimeError(f"the worker on {self._host.name} already has a listener")
            self._host.run(self._engine.require_tls, tls.for_listening(ssl, self.config))
            self._listener = Listener(self, handler, screen, auto_accept)
            self._host.worker = lambda: self  # a server goes on even if nobody refers to it
            return self._listener

    def connect(
        self,
        host: str,
        port: int,
        *,
        wait: bool = False,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
        timeout: Timeout = None,
    ) -> Endpoint:
        """Connect to a listener. With `wait`, keep trying while nobody listens there."""
        credentials = tls.for_connecting(ssl, server_hostname, host, self.config)
        return self._connect(host, port, b"", credentials, wait, timeout)

    def pack_address(self, host: str | None = None) -> bytes:
        """This worker's address, for `connect_address`. `host` is where peers find it."""
        return address.pack(address.public_host(host, self.host), self.port, self._engine.worker_id)

    def connect_address(
        self,
        packed: BufferLike,
        *,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
        timeout: Timeout = None,
    ) -> Endpoint:
        """Connect to the worker that packed this address, which needs no listener."""
        host, port, worker_id = address.unpack(packed)
        credentials = tls.for_connecting(ssl, server_hostname, host, self.config)
        return self._connect(host, port, worker_id, credentials, False, timeout)

    def recv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        max_size: int | None = None,
        timeout: Timeout = None,
    ) -> Message[bytearray]:
        """As `Endpoint.recv`, from any endpoint, serving them in turn."""
        limit = arguments.size_limit(max_size, self.config.max_message_size)
        return self._receive(tag, mask, limit, None, ALL_PEERS, timeout)

    def recv_into(
        self,
        buffer: BufferLike,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        timeout: Timeout = None,
    ) -> Message[memoryview]:
        """As `Endpoint.recv_into`, from any endpoint."""
        with arguments.writable(buffer) as view:
            return self._receive(tag, mask, len(view), view, ALL_PEERS, timeout)

    def irecv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Future[Message[bytearray]]:
        """As `Endpoint.irecv`, from any endpoint."""
        limit = arguments.size_limit(max_size, self.config.max_message_size)
        return self._irecv(*arguments.tag_and_mask(tag, mask), limit, None)

    def irecv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Future[Message[memoryview]]:
        """As `Endpoint.irecv_into`, from any endpoint."""
        tag, mask = arguments.tag_and_mask(tag, mask)
        view = arguments.writable(buffer)
        return self._irecv(tag, mask, len(view), view)

    def messages(
        self, peers: int | None = None, *, timeout: Timeout = None
    ) -> Iterator[Message[bytearray]]:
        """Iterate over what `recv` gives, until the worker closes. `timeout` is for each message.

        With `peers`, it also ends once that many endpoints have ended and are read out. It then
        raises `PeerLostError` if one of them was lost.
        """
        count = ALL_PEERS if peers is None else arguments.unsigned(peers, "peers", 61)
        reader = MessageReader(self, count, timeout)
        with self._host.driver.lock:
            self._readers.add(reader)
        return reader

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> Probe | None:
        """As `Endpoint.probe`, over all endpoints."""
        tag, mask = arguments.tag_and_mask(tag, mask)
        probed = self._host.look(self._engine.probe, tag, mask, bool(remove))
        return None if probed is None else Probe(self._endpoint_of(probed.connection), probed)

    def close(self, *, timeout: Timeout = None) -> None:
        """Close the listener and every endpoint, and join their handlers. A time-out aborts.

        An endpoint that cannot flush is logged, not raised: close it yourself to be told.
        """
        deadline = deadline_after(timeout)
        if not self._host.hands_over(lambda: self._close(False, deadline)):
            self._close(False, deadline)

    def abort(self) -> None:
        """Abort every endpoint, and free the port at once."""
        if not (self._host.forked or self._host.hands_over(self.abort)):
            with self._host.driver.lock:
                self._refuse_more()
                for endpoint in self.endpoints:
                    self._host.tidy(endpoint._connection.abort)
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._host.forked:
            self._close(error_type is not None, math.inf)

    def _check_open(self) -> None:
        with self._host.driver.lock:
            if self.closed:
                raise EndpointClosedError(f"the worker on {self._host.name} is closed")

    def _connect(
        self,
        host: str,
        port: int,
        worker_id: bytes,
        credentials: Credentials | None,
        wait: bool,
        timeout: Timeout,
    ) -> Endpoint:
        deadline = deadline_after(timeout)
        anywhere = names.on_any_link(host, port) if worker_id else []
        candidates = anywhere or names.resolve_now(host, port)
        self._check_open()
        patience = self.config.connect_timeout if wait else 0
        return dialing.connect(
            lambda _: self, candidates, worker_id, credentials, patience, deadline
        )

    def _receive(
        self,
        tag: int | None,
        mask: int,
        limit: int,
        buffer: memoryview | None,
        peers: int,
        timeout: Timeout,
    ) -> Message[Any]:
        engine, deadline = self._engine, deadline_after(timeout)
        tag, mask = arguments.tag_and_mask(tag, mask)
        return self._message(
            self._host.call(engine, deadline, engine.recv, tag, mask, limit, buffer, peers)
        )

    def _irecv(
        self, tag: int, mask: int, limit: int, view: memoryview | None
    ) -> Future[Message[Any]]:
        def start() -> Operation:
            return self._engine.recv(tag, mask, limit, view)

        return Pending(self._host, self._engine, start, self._message, view)

    def _message(self, receive: Receive) -> Message[Any]:
        if receive.error is not None:
            raise copy(receive.error)
        return Message(cast(Any, receive.data), receive.tag, self._endpoint_of(receive.connection))

    def _endpoint_of(self, connection: Upcalls | None) -> Endpoint:
        assert connection is not None
        with self._host.driver.lock:
            return self._endpoints.get(connection.id) or cast(Endpoint, connection.holder)

    # What its host tells it, with the lock held.

    def _refusal(self, request: ConnectionRequest) -> Refusal | None:
        if self._listener is not None:
            return self._listener._refusal()
        return None if request.by_packed_address else NOT_LISTENING

    def _handle_opened(self, connection: Connection, accepted: bool) -> None:
        self._endpoints[connection.id] = endpoint = Endpoint(self, connection)
        if accepted and self._listener is not None:
            self._listener._welcome(endpoint)

    def _handle_closed(self, connection: Connection) -> None:
        connection.holder = endpoint = self._endpoints.pop(connection.id)  # for its unread messages
        if endpoint._listener is not None:
            endpoint._listener._handle_closed(endpoint)
        self._end_if_idle()

    def _handle_failure(self) -> None:
        for endpoint in self.endpoints:
            self._handle_closed(endpoint._connection)
        if self._listener is not None:
            self._listener._end()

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
            self._listener._end()

    # Endings.

    def _make_private(self) -> None:
        with self._host.driver.lock:
            self._private = True
            self._end_if_idle()
        self._host.join()

    def _stop(self) -> None:
        """Drop what ended endpoints left unread, and stop with the last connection."""
        self._host.tidy(self._engine.discard_unread)
        self._host.close()
        self._host.join()

    def _close(self, hurry: bool, deadline: float) -> None:
        with self._host.driver.lock:
            self._refuse_more()
            endpoints, threads = self.endpoints, list(self._threads)
        try:
            self._close_all(endpoints, threads, hurry, deadline)
        finally:
            self._stop()

    def _close_all(
        self,
        endpoints: Collection[Endpoint],
        threads: Collection[threading.Thread],
        hurry: bool,
        deadline: float,
    ) -> None:
        """Close endpoints side by side, and join their handlers. A loss is only logged.

        Those that have ended already keep their unread messages until the handlers are done.
        """
        host, flush_by = self._host, monotonic() + GRACE if hurry else math.inf
        try:
            with host.driver.lock:
                for endpoint in endpoints:
                    if not endpoint._connection.peer_has_ended:
                        host.tidy(endpoint._connection.close, flush_by)
            for endpoint in endpoints:
                endpoint._wait_ended(deadline)
            self._join(set(threads) - {threading.current_thread()}, hurry, deadline)
        finally:
            for endpoint in endpoints:
                host.tidy(endpoint._connection.abort)

    def _join(self, threads: set[threading.Thread], hurry: bool, deadline: float) -> None:
        """Wait for handlers, for as long as they keep reading messages."""
        while threads:
            unread, until = self._engine.unread_bytes, min(monotonic() + GRACE, deadline)
            for thread in threads:
                thread.join(until - monotonic())
            threads = {thread for thread in threads if thread.is_alive()}
            if threads and until == deadline:
                raise TimeoutError("timed out")
            if threads and (hurry or self._engine.unread_bytes >= unread):
                self._host.log("warning", "handlers outlast the close", count=len(threads))
                return


def listen(
    handler: Handler | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    config: Config | None = None,
    screen: Screen | None = None,
    auto_accept: bool = False,
    ssl: SSLContext | None = None,
) -> Listener:
    """`Worker.listen` on a private worker, which ends with its last listener or endpoint."""
    worker = Worker(host, port, config=config)
    try:
        return worker.listen(handler, screen=screen, auto_accept=auto_accept, ssl=ssl)
    finally:
        worker._make_private()


def connect(
    host: str,
    port: int,
    *,
    config: Config | None = None,
    wait: bool = False,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
    timeout: Timeout = None,
) -> Endpoint:
    """`Worker.connect` from a private worker, which ends with its last listener or endpoint."""
    deadline, settings = deadline_after(timeout), arguments.checked_config(config)
    credentials = tls.for_connecting(ssl, server_hostname, host, settings)
    workers: list[Worker] = []

    @cache
    def worker_for(candidate: names.Candidate) -> Worker:
        try:
            source = names.source_for(candidate)
        except OSError as error:
            raise unreachable(candidate, error) from error
        workers.append(Worker(source, 0, config=settings))
        return workers[-1]

    try:
        patience = settings.connect_timeout if wait else 0
        candidates = names.resolve_now(host, port)
        return dialing.connect(worker_for, candidates, b"", credentials, patience, deadline)
    finally:
        worker_for.cache_clear()
        while workers:
            workers.pop()._make_private()
