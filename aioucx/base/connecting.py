"""A call of `connect`: it gives the engine's `Dial` its look-ups, its routes and its workers."""

import socket
from collections.abc import Callable
from copy import copy
from ssl import SSLContext
from typing import Any, Generic, Self, TypeVar

from aioucx.base import address, tls
from aioucx.base.arguments import BufferLike
from aioucx.base.endpoint import BaseEndpoint
from aioucx.base.worker import BaseWorker
from aioucx.config import Config, checked_config
from aioucx.engine import Attempt, Dial, Route, format_address
from aioucx.errors import ConnectError
from aioucx.net import names
from aioucx.net.names import Candidate
from aioucx.net.udp import UdpSocket
from aioucx.runtime import system

EndpointT = TypeVar("EndpointT", bound=BaseEndpoint[Any, Any])


class Connecting(Generic[EndpointT]):
    """An API makes the calls below until `poll` gives an endpoint, and then leaves the block.

        with connecting:
            while (endpoint := connecting.poll()) is None:
                if connecting.needs_lookup:
                    connecting.handle_lookup(connecting.look_up())  # which blocks
                else:
                    ...  # wait for one of `attempts`, until `deadline`

    Args:
        worker: The one to connect from, or else the class of which to make a private one for each
            address, bound to suit it.
    """

    def __init__(
        self,
        worker: BaseWorker[EndpointT, Any, Any] | Callable[..., BaseWorker[EndpointT, Any, Any]],
        host: str,
        port: int,
        wait: bool,
        ssl: SSLContext | bool | None,
        server_hostname: str | None,
        config: Config | None = None,
        worker_id: bytes = b"",
    ) -> None:
        self._worker = worker
        if isinstance(worker, BaseWorker):
            self._system, self._config = worker._driver.system, worker.config
        else:
            self._system, self._config = system.current.get(), checked_config(config)
        self._host, self._port, self._worker_id = host, port, worker_id
        self._literal = (worker_id and names.on_any_link(host, port)) or names.literal(host, port)
        self._credentials = tls.for_connecting(ssl, server_hostname, host, self._config)
        self._private: dict[Candidate, BaseWorker[EndpointT, Any, Any]] = {}
        self._dial = Dial(self._start, self._config.connect_timeout, wait)
        self.now = self._system.clock

    @classmethod
    def to_packed(
        cls,
        worker: BaseWorker[EndpointT, Any, Any],
        packed: BufferLike,
        ssl: SSLContext | bool | None,
        server_hostname: str | None,
    ) -> Self:
        host, port, worker_id = address.unpack(packed)
        return cls(worker, host, port, False, ssl, server_hostname, worker_id=worker_id)

    @property
    def needs_lookup(self) -> bool:
        return not self._literal and self.now() >= self._dial.lookup_at

    @property
    def deadline(self) -> float:
        return self._dial.deadline

    @property
    def attempts(self) -> dict[Attempt, Any]:
        """Those under way, each with its driver."""
        return {each: self._worker_for(to)._driver for each, to in self._dial.running.items()}

    def look_up(self) -> list[Candidate] | ConnectError:
        """Any thread may. An error is returned if the name may yet come to exist."""
        try:
            return self._system.resolve(self._host, self._port)
        except ConnectError as error:
            if not isinstance(error.__cause__, socket.gaierror):
                raise
            return copy(error)

    def handle_lookup(self, found: list[Candidate] | ConnectError) -> None:
        if isinstance(self._worker, BaseWorker) and self._worker.closed:
            raise ConnectError(f"cannot connect to {self._host!r}: the worker was closed")
        self._dial.handle_lookup(found, self.now())

    def poll(self) -> EndpointT | None:
        """Raises `ConnectError` once it is clear that there will be no endpoint."""
        now = self.now()
        if self._literal and now >= self._dial.lookup_at:
            self._dial.handle_lookup(self._literal, now)
        if (won := self._dial.poll(now)) is None:
            return None
        attempt, candidate = won
        worker = self._worker_for(candidate)
        with worker._driver.hold():
            return worker._endpoint_of(attempt.connection)

    def __enter__(self) -> Self:
        if isinstance(self._worker, BaseWorker):
            with self._worker._driver.begin_call():
                self._worker._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        """Leave no other connection behind, and no worker without one."""
        for attempt, driver in self.attempts.items():
            driver.run_cleanup(attempt.cancel)
        while self._private:
            self._private.popitem()[1]._make_private()

    def _worker_for(self, candidate: Candidate) -> BaseWorker[EndpointT, Any, Any]:
        if isinstance(self._worker, BaseWorker):
            return self._worker
        if candidate not in self._private:
            source = self._system.source_for(candidate)
            self._private[candidate] = self._worker(source, 0, config=self._config)
        return self._private[candidate]

    def _start(self, candidate: Candidate, since: float) -> Attempt:
        prefix = f"cannot connect to {format_address(candidate[1])}"
        try:
            driver = self._worker_for(candidate)._driver
            with driver.hold():
                if driver.closed:
                    raise OSError(None, "the worker was closed")
                route, connect = _find_route(driver.socket, candidate), driver.engine.connect
                given = route, since, self.now(), self._worker_id, self._credentials
                return driver.guard.run(connect, *given)
        except ConnectError:
            raise
        except OSError as error:
            text = f"{prefix}: {error.strerror or error}"
            raise (
                ConnectError(error.errno, text) if error.errno else ConnectError(text)
            ) from error


def _find_route(udp: UdpSocket, candidate: Candidate) -> Route:
    family, where = candidate
    if not where[1]:
        raise OSError(None, "port 0 is only for binding, where it picks a free port")
    if family == socket.AF_INET and udp.address[0] == "::":
        where = (f"::ffff:{where[0]}", where[1])
    elif family != udp.family:
        name = format_address(udp.address)
        raise OSError(None, f"the worker on {name} is bound to another address family")
    return udp.find_route(where)
