"""A worker's calls, and its endpoints."""

import contextvars
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from ssl import SSLContext
from typing import Any, Generic, TypeVar, cast

from aioucx.base import address, arguments, outcomes, tls
from aioucx.base.arguments import BufferLike
from aioucx.base.endpoint import MessageT, ProbeT
from aioucx.base.listener import BaseListener, EndpointT, Screen
from aioucx.base.rma import Region
from aioucx.base.steps import Steps
from aioucx.config import Config, checked_config
from aioucx.engine import ALL_BITS, Connection, Job, Operation, Receive, Upcalls
from aioucx.errors import EndpointClosedError
from aioucx.inspection import WorkerSnapshot
from aioucx.net.udp import SocketFeatures, UdpSocket
from aioucx.runtime import system
from aioucx.runtime.driver import Driver
from aioucx.runtime.system import System
from aioucx.stats import Stats

_Listener = TypeVar("_Listener", bound=BaseListener[Any])


class BaseWorker(ABC, Generic[EndpointT, MessageT, ProbeT]):
    """What the workers of both APIs share."""

    _endpoint_type: Callable[[Any, Connection], EndpointT]

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        config: Config | None = None,
        reuse_port: bool = False,
    ):
        self.config: Config = checked_config(config)
        tls.check_key_file(self.config)
        world = system.current.get()
        udp = address.bind(world, host, port, self.config, reuse_port)
        self.host: str = udp.address[0]
        self.port: int = udp.address[1]
        self._features = udp.features
        self._endpoints: dict[Upcalls, EndpointT] = {}  # the live ones
        self._departed: dict[Upcalls, EndpointT] = {}  # ended, with messages for our receives
        self._first_lost: EndpointT | None = None
        self._handler_context = contextvars.copy_context()
        self._driver = self._make_driver(world, udp)
        self._engine, self._guard = self._driver.engine, self._driver.guard

    def __del__(self) -> None:
        if hasattr(self, "_driver"):  # else `__init__` raised
            self._driver.abandon()

    def __repr__(self) -> str:
        return f"<Worker on {self._driver.name}{', closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        """Whether it is closed, or closing."""
        return self._driver.closed

    @property
    def endpoints(self) -> tuple[EndpointT, ...]:
        """The endpoints whose connections have not ended."""
        return tuple(self._endpoints.values())

    def features(self) -> SocketFeatures:
        """The kernel features and buffer sizes that the worker's socket has."""
        return self._features

    def stats(self) -> Stats:
        """The worker's counters, summed over all of its endpoints, including closed ones."""
        return self._engine.stats(self._driver.socket.drops)

    def inspect(self) -> WorkerSnapshot:
        """A snapshot that says why the worker is stuck or slow.

        Print the result to read it. Any thread may call this.
        """
        return self._engine.inspect(self._driver.socket.drops, self._driver.now())

    def pack_address(self, host: str | None = None) -> bytes:
        """This worker's address, for `connect_address`. It fits no later worker on the port.

        `host` is where peers find it. By default that is the address that it is bound to, or
        this machine's name if that is a wildcard.
        """
        host = address.public_host(self._driver.system, host, self.host)
        return address.pack(host, self.port, self._engine.worker_id)

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> ProbeT | None:
        """As `Endpoint.probe`, over all endpoints."""
        tag, mask = arguments.tag_and_mask(tag, mask)
        with self._driver.begin_call():
            if (found := self._guard.run(self._engine.probe, tag, mask, bool(remove))) is None:
                return None
            endpoint = self._endpoint_of(found.connection)
            return cast(ProbeT, type(endpoint)._probe_type(endpoint, found))

    def abort(self) -> None:
        """Abort every endpoint, and free the port at once."""
        self._driver.end(self._driver.lifecycle.abort)

    # What each API supplies.

    @abstractmethod
    def _make_driver(self, world: System, udp: UdpSocket) -> Driver: ...

    @abstractmethod
    def _caller(self) -> object:
        """The task or thread that makes this call."""

    @abstractmethod
    def _start_handler(self, job: Job) -> None:
        """Start a task or a thread, which ends with `_end_handler`."""

    # Calls.

    def _listen(
        self,
        kind: Callable[[Any, object, Screen | None, bool], _Listener],
        handler: object,
        screen: Screen | None,
        auto_accept: bool,
        ssl: SSLContext | None,
    ) -> _Listener:
        arguments.function(handler, "handler")
        arguments.function(screen, "screen")
        if auto_accept and handler is not None:
            raise ValueError("auto_accept=True is for a listener without a handler")
        credentials, lifecycle = tls.for_listening(ssl, self.config), self._driver.lifecycle
        with self._driver.begin_call():
            self._check_open()
            if lifecycle.listener is not None:
                raise RuntimeError(f"the worker on {self._driver.name} already has a listener")
            listener = kind(self, handler, screen, auto_accept)
            self._handler_context = contextvars.copy_context()
            self._guard.run(lifecycle.listen, listener._state, credentials)
        return listener

    def _map_memory(self, buffer: BufferLike, read: bool, write: bool, guarded: bool) -> Region:
        with self._driver.begin_call():
            self._check_open()
            return Region(self._driver, buffer, read, write, guarded)

    def _recv(self, tag: int | None, mask: int, max_size: object) -> Steps[MessageT]:
        tag, mask = arguments.tag_and_mask(tag, mask)
        limit = arguments.size_limit(max_size, self.config.max_message_size)
        receive = self._guard.run(self._engine.recv, tag, mask, limit, None)
        yield receive
        return self._message(receive)

    def _recv_into(self, buffer: BufferLike, tag: int | None, mask: int) -> Steps[MessageT]:
        tag, mask = arguments.tag_and_mask(tag, mask)
        with arguments.writable(buffer) as view:
            receive = self._guard.run(self._engine.recv, tag, mask, len(view), view)
            yield receive
        return self._message(receive)

    def _message(self, receive: Receive) -> MessageT:
        if receive.connection is None:
            assert receive.error is not None
            raise copy(receive.error)
        return cast(MessageT, self._endpoint_of(receive.connection)._message(receive))

    def _check_none_was_lost(self) -> None:
        if (loss := self._engine.first_loss) is not None:
            loss = copy(loss)
            loss.endpoint = self._first_lost
            raise loss

    def _check_open(self) -> None:
        if self.closed:
            raise EndpointClosedError(f"the worker on {self._driver.name} is closed")

    def _endpoint_of(self, connection: Upcalls | None) -> EndpointT:
        assert connection is not None
        found = self._endpoints.get(connection) or self._departed.get(connection)
        return found or cast(EndpointT, connection.holder)

    # Endings.

    def _make_private(self) -> None:
        self._driver.end(self._driver.lifecycle.make_private)

    def _close(self) -> Steps[None] | None:
        close = self._driver.lifecycle.close
        return self._end(lambda caller, now: close(caller, "", False, now))

    def _leave(self, error: BaseException | None) -> Steps[None] | None:
        """The end of a `with` block."""
        if self._driver.forked:
            return None
        close, fault = self._driver.lifecycle.close, outcomes.fault_of(error)
        may_wait = not isinstance(error, GeneratorExit)
        return self._end(lambda caller, now: close(caller, fault, True, now), may_wait)

    def _end(
        self, begin: Callable[[object, float], Operation], may_wait: bool = True
    ) -> Steps[None] | None:
        """Begin an ending, by a command that takes its caller and the time, and wait for it."""
        driver = self._driver

        def wait() -> Steps[None]:
            driver.check_caller()
            if self._guard.failure is None:
                yield self._guard.run(begin, self._caller(), driver.now())

        if may_wait and not driver.is_reentered:
            return wait()
        driver.defer(lambda: begin(None, driver.now()))
        return None

    def _end_handler(self, job: Job, error: BaseException | None) -> None:
        connection, driver = job.connection, self._driver
        if error is not None and outcomes.is_crash(error, connection):
            driver.log("error", "a handler failed", exc_info=error, **connection.log_fields)
        driver.run_cleanup(driver.lifecycle.end_job, job, outcomes.fault_of(error, connection))

    # What its driver tells it.

    def _handle_opened(self, connection: Connection) -> None:
        self._endpoints[connection] = type(self)._endpoint_type(self, connection)

    def _handle_closed(self, connection: Connection) -> None:
        self._departed[connection] = self._endpoints.pop(connection)
        if connection.read_out:
            self._handle_read_out(connection)

    def _handle_read_out(self, connection: Connection) -> None:
        """Until now the engine has held the connection, which must not hold us through it."""
        if (endpoint := self._departed.pop(connection, None)) is not None:
            connection.holder = endpoint
        if (loss := self._engine.first_loss) is not None and connection.tells_of_end(loss):
            self._first_lost = self._endpoint_of(connection)

    def _handle_active_message(self, connection: Connection) -> None:
        """It stays unread, as one does whose id has no handler."""

    def _handle_failure(self) -> None:
        for endpoint in self.endpoints:
            self._handle_closed(endpoint._connection)
