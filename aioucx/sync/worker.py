"""The blocking worker, and `listen` and `connect` for programs that need none of their own."""

import inspect
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from ssl import SSLContext
from typing import Any, Self, TypeVar

from aioucx.base.arguments import BufferLike
from aioucx.base.connecting import Connecting
from aioucx.base.listener import Screen
from aioucx.base.rma import Region
from aioucx.base.steps import Steps
from aioucx.base.worker import BaseWorker
from aioucx.config import Config
from aioucx.engine import ALL_BITS, Job
from aioucx.net.udp import UdpSocket
from aioucx.runtime.process import start_thread
from aioucx.runtime.system import System
from aioucx.sync import dialing
from aioucx.sync.driver import BlockingDriver, Timeout
from aioucx.sync.endpoint import Endpoint
from aioucx.sync.futures import Pending
from aioucx.sync.listener import Listener
from aioucx.sync.message import Message, Probe
from aioucx.sync.reader import MessageReader

MAX_FINISHED = 64  # threads whose handlers are over, and which a close joins; older ones are gone

Handler = Callable[[Endpoint], object]

_Result = TypeVar("_Result")


class Worker(BaseWorker[Endpoint, Message[Any], Probe]):
    """As `aioucx.Worker`, but blocking. A context manager.

    A background thread moves data between your calls, whatever `progress` is set to.

    Attributes:
        config: Its settings.
        host: The address that it is bound to.
        port: The port that it is bound to.
    """

    _driver: BlockingDriver
    _endpoint_type = Endpoint

    def listen(
        self,
        handler: Handler | None = None,
        *,
        screen: Screen | None = None,
        auto_accept: bool = False,
        ssl: SSLContext | None = None,
    ) -> Listener:
        """Start to accept connections. A `handler` is a plain function, run in a new thread."""
        if inspect.iscoroutinefunction(handler):
            raise TypeError("handler must be a plain function: an async one is for aioucx.listen")
        return self._listen(Listener, handler, screen, auto_accept, ssl)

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
        return dialing.connect(Connecting(self, host, port, wait, ssl, server_hostname), timeout)

    def connect_address(
        self,
        packed: BufferLike,
        *,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
        timeout: Timeout = None,
    ) -> Endpoint:
        """Connect to the worker that packed this address, which needs no listener."""
        return dialing.connect(Connecting.to_packed(self, packed, ssl, server_hostname), timeout)

    def recv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        max_size: int | None = None,
        timeout: Timeout = None,
    ) -> Message[bytearray]:
        """As `Endpoint.recv`, from any endpoint, serving them in turn."""
        return self._run(self._recv(tag, mask, max_size), timeout)

    def recv_into(
        self,
        buffer: BufferLike,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        timeout: Timeout = None,
    ) -> Message[memoryview]:
        """As `Endpoint.recv_into`, from any endpoint."""
        return self._run(self._recv_into(buffer, tag, mask), timeout)

    def irecv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Future[Message[bytearray]]:
        """As `Endpoint.irecv`, from any endpoint."""
        return Pending(self._driver, self._engine, self._recv(tag, mask, max_size))

    def irecv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Future[Message[memoryview]]:
        """As `Endpoint.irecv_into`, from any endpoint."""
        return Pending(self._driver, self._engine, self._recv_into(buffer, tag, mask))

    def messages(
        self, peers: int | None = None, *, timeout: Timeout = None
    ) -> Iterator[Message[bytearray]]:
        """Iterate over what `recv` gives, until the worker closes. `timeout` is for each message.

        With `peers`, it also ends once that many peers have ended, and you have read their
        messages. It then raises `PeerLostError` if one of them was lost.
        """
        return MessageReader(self, peers, timeout)

    def map_memory(self, buffer: BufferLike, *, read: bool = True, write: bool = True) -> Region:
        """Let peers that hold the region's key get from this buffer, put into it, or both.

        Peers can access it at any time, so the buffer may change while you compute.
        """
        return self._map_memory(buffer, read, write, guarded=False)

    def close(self, *, timeout: Timeout = None) -> None:
        """Close the listener and every endpoint, and wait for their handlers.

        If an endpoint cannot deliver its messages, that is logged. To get an exception, close the
        endpoint yourself first. A timeout aborts the worker.
        """
        self._finish(self._close(), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None = None, *_: object) -> None:
        self._finish(self._leave(error))

    def _run(self, steps: Steps[_Result], timeout: Timeout) -> _Result:
        return self._driver.run(steps, self._engine, self._driver.deadline_after(timeout))

    def _finish(self, steps: Steps[None] | None, timeout: Timeout = None) -> None:
        self._driver.finish(steps, self._engine, timeout)
        if not self._driver.is_reentered:
            for thread in self._finished.copy():
                if thread is not threading.current_thread():
                    thread.join()

    def _make_driver(self, world: System, udp: UdpSocket) -> BlockingDriver:
        self._finished: deque[threading.Thread] = deque(maxlen=MAX_FINISHED)
        return BlockingDriver(self.config, world, udp, self)

    def _caller(self) -> object:
        return threading.current_thread()

    def _start_handler(self, job: Job) -> None:
        job.runner = threading.Thread(
            target=self._handler_context.copy().run,
            args=(self._serve, job, self._endpoint_of(job.connection)),
            name=f"aioucx {self._driver.name} handler",
            daemon=True,
        )
        if not start_thread(job.runner):
            self._end_handler(job, RuntimeError("cannot start a thread for the handler"))

    def _serve(self, job: Job, endpoint: Endpoint) -> None:
        try:
            job.handler(endpoint)
        except BaseException as error:
            self._finished.append(job.runner)
            self._end_handler(job, error)
        else:
            self._finished.append(job.runner)
            self._end_handler(job, None)


def listen(
    handler: Handler | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    config: Config | None = None,
    screen: Screen | None = None,
    auto_accept: bool = False,
    ssl: SSLContext | None = None,
    reuse_port: bool = False,
) -> Listener:
    """Listen on a new worker, which closes with its last listener or endpoint."""
    worker = Worker(host, port, config=config, reuse_port=reuse_port)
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
    """Connect from a new worker, which closes with its last listener or endpoint."""
    connecting = Connecting(Worker, host, port, wait, ssl, server_hostname, config)
    return dialing.connect(connecting, timeout)
