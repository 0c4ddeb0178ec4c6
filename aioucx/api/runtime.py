"""A worker's socket and engine, and the ways in which they end.

The loop keeps a runtime alive, but a runtime does not keep its worker alive. So a worker that is
dropped can be noticed, and what it accepted can still be delivered.
"""

import asyncio
import contextlib
import math
import os
import secrets
import warnings
import weakref
from collections.abc import AsyncGenerator, Callable
from time import monotonic
from types import AsyncGeneratorType
from typing import Protocol, cast

from aioucx.api.driver import Driver
from aioucx.api.log import Log
from aioucx.config import Config
from aioucx.engine.connection import Connection
from aioucx.engine.engine import Engine
from aioucx.errors import EndpointClosedError, PeerLostError
from aioucx.net.udp import UdpSocket
from aioucx.transport.link import Address, format_address

MAX_HANDSHAKES = 64
GRACE = 3.0  # seconds to deliver accepted messages when nobody asked for an orderly close


class Events(Protocol):
    """The part of an engine's host that deals in endpoints."""

    def screen(self, address: Address, by_worker_address: bool) -> str | None: ...

    def handle_opened(self, connection: Connection, accepted: bool) -> None: ...

    def handle_closed(self, connection: Connection) -> None: ...

    def handle_active_message(self, connection: Connection) -> None: ...


class HandshakeLimiter:
    """Limits the handshakes with one address, as thousands at once drown in their own retries."""

    def __init__(self) -> None:
        self.places = asyncio.Semaphore(MAX_HANDSHAKES)
        self.opened_at = -math.inf  # when a handshake last succeeded


class Runtime:
    """The engine's host on an event loop."""

    def __init__(self, socket: UdpSocket, config: Config, events: Events) -> None:
        self.name = format_address(socket.address)
        self.log = Log(self.name)
        self.closing = False
        self.gates = weakref.WeakValueDictionary[Address, HandshakeLimiter]()
        self.stopped = asyncio.Event()
        self.events: Callable[[], Events | None] = weakref.ref(events)
        buffer_size = socket.features.receive_buffer
        self.engine = Engine(config, socket, self, buffer_size, secrets.token_bytes)
        self.driver = Driver(asyncio.get_running_loop(), socket, self.engine)
        self._guard = cast("AsyncGeneratorType[None, None]", self._guard_shutdown())
        with contextlib.suppress(StopIteration):
            self._guard.asend(None).send(None)
        _runtimes.add(self)

    def refuse_more(self) -> None:
        self.closing = True
        self.engine.context.matcher.finish(
            EndpointClosedError(f"the worker on {self.name} is closed")
        )
        for dial in list(self.engine.dials.values()):
            dial.fail("the worker was closed")

    def close(self, *, grace: float = float("inf")) -> None:
        """Close every connection, and then stop."""
        self.refuse_more()
        for connection in list(self.engine.context.connections.values()):
            connection.close(monotonic() + grace)
        self._stop_if_done()

    def abandon(self) -> None:
        """Nobody closed the worker. This may run in a finaliser, on any thread."""
        if self.closing:
            return
        self.closing = True
        try:
            self.driver.loop.call_soon_threadsafe(lambda: self.close(grace=GRACE))
        except RuntimeError:  # the loop is closed
            self._stop()
        self._warn()

    def handle_fork(self) -> None:
        self.closing = True
        self.driver.handle_fork()
        self._dismiss_guard()

    def set_deadline(self, at: float) -> None:
        self.driver.reactor.set_deadline(at)

    def request_transmit(self) -> None:
        self.driver.request_transmit()

    def screen(self, address: Address, by_worker_address: bool) -> str | None:
        events = None if self.closing else self.events()
        return events.screen(address, by_worker_address) if events else "the worker is closing"

    def handle_opened(self, connection: Connection, accepted: bool) -> None:
        connection.log("info", "accepted" if accepted else "connected")
        if events := self.events():
            events.handle_opened(connection, accepted)

    def handle_closed(self, connection: Connection) -> None:
        if connection.loss is not None:
            connection.log("warning", "messages may be lost", cause=str(connection.loss))
        elif isinstance(connection.cause, PeerLostError):
            connection.log("warning", "peer lost", cause=str(connection.cause))
        else:
            connection.log("info", "closed", cause=str(connection.cause))
        if events := self.events():
            events.handle_closed(connection)
        self._stop_if_done()

    def handle_active_message(self, connection: Connection) -> None:
        if events := self.events():
            events.handle_active_message(connection)

    def _warn(self) -> None:
        warnings.warn(f"unclosed aioucx worker on {self.name}", ResourceWarning, stacklevel=1)

    def _stop_if_done(self) -> None:
        if self.closing and not self.engine.context.connections:
            self._stop()

    def _stop(self) -> None:
        if not self.driver.reactor.stopped:
            self.driver.reactor.stop()
            for mapping in self.engine.context.domain.mappings.values():
                mapping.end()
            self.stopped.set()
            self._dismiss_guard()

    async def _guard_shutdown(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` closes live generators last of all, which is the hook that we need."""
        try:
            yield
        finally:
            if not self.driver.reactor.stopped:
                unclosed = not self.closing
                self.close(grace=GRACE)
                await self.stopped.wait()
                if unclosed:
                    self._warn()

    def _dismiss_guard(self) -> None:
        if not self._guard.ag_running:
            with contextlib.suppress(StopIteration):
                self._guard.aclose().send(None)


# The only state of the whole process. A child that kept these sockets open would hide its
# parent's death from every peer, and hold its ports.
_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()


def _handle_fork() -> None:
    for runtime in list(_runtimes):
        runtime.handle_fork()


os.register_at_fork(after_in_child=_handle_fork)
