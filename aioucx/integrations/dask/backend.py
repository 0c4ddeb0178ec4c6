"""Dask's `Backend` and `Connector`: where Dask gets comms and listeners."""

from collections.abc import Callable, Mapping
from typing import Any

import distributed.comm.core
from distributed.comm.addressing import parse_host_port
from distributed.comm.core import CommClosedError
from distributed.comm.tcp import BaseTCPBackend

from aioucx.integrations.dask.addresses import PREFIX, resolve, route
from aioucx.integrations.dask.comm import Comm
from aioucx.integrations.dask.listener import Listener
from aioucx.integrations.dask.workers import worker_sending_from


class Connector(distributed.comm.core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Comm:
        _refuse_encryption(address, arguments)
        host, port = parse_host_port(address)
        failures = []
        for ip in await resolve(host):
            try:
                source, destination = route(ip, port)
                shared = worker_sending_from(source)
                with shared:
                    endpoint = await shared.worker.connect(destination, port)
                    return Comm(shared, endpoint, deserialize, PREFIX + address)
            except OSError as error:
                failures.append(error)
        raise CommClosedError("; ".join(map(str, failures))) from failures[0]


class Backend(BaseTCPBackend):
    """The backend for `aioucx://`. Its base class has only the handling of `host:port`."""

    def get_connector(self) -> Connector:
        return Connector()

    def get_listener(
        self, loc: str, handle_comm: Callable[[Comm], object], deserialize: bool, **arguments: Any
    ) -> Listener:
        _refuse_encryption(loc, arguments)
        return Listener(loc, handle_comm, deserialize, **arguments)


def _refuse_encryption(location: str, arguments: Mapping[str, object]) -> None:
    # Not an OSError, which Dask would retry.
    if arguments.get("require_encryption"):
        raise RuntimeError(
            f"Dask's configuration requires encryption, and {PREFIX}{location} has none: use tls://"
        )
