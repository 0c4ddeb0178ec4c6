"""Dask's `Backend` and `Connector`: where Dask gets comms and listeners."""

from collections.abc import Callable, Mapping
from typing import Any

import distributed.comm.core
from distributed.comm.addressing import parse_host_port
from distributed.comm.core import CommClosedError, FatalCommClosedError
from distributed.comm.tcp import BaseTCPBackend

import aioucx
from aioucx.integrations.dask.addresses import PREFIX, resolve, route
from aioucx.integrations.dask.comm import Comm
from aioucx.integrations.dask.listener import Listener
from aioucx.integrations.dask.workers import worker_sending_from


class Connector(distributed.comm.core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Comm:
        _check_encryption(address, arguments)
        host, port = parse_host_port(address)
        context = arguments.get("ssl_context")
        name = None if context is None else arguments.get("server_hostname") or host
        failures = []
        for ip in await resolve(host):
            try:
                source, destination = route(ip, port)
                shared = worker_sending_from(source)
                with shared:
                    endpoint = await shared.worker.connect(
                        destination, port, ssl=context, server_hostname=name
                    )
                    return Comm(shared, endpoint, deserialize, PREFIX + address)
            except aioucx.TlsRefusedError as error:  # as over tls://, Dask does not try again
                raise FatalCommClosedError(str(error)) from error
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
        _check_encryption(loc, arguments)
        return Listener(loc, handle_comm, deserialize, **arguments)


def _check_encryption(location: str, arguments: Mapping[str, object]) -> None:
    lacks_context = arguments.get("require_encryption") and arguments.get("ssl_context") is None
    if lacks_context and aioucx.Config().key_file is None:
        raise RuntimeError(  # not an OSError, which Dask would retry
            f"Dask's configuration requires encryption, and {PREFIX}{location} has no "
            "certificates for it: give Security those of this role, or set AIOUCX_KEY_FILE"
        )
