"""Dask's `Listener`: accepts endpoints, and hands each to Dask as a comm."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from ssl import SSLContext

from distributed import Worker
from distributed.comm.addressing import get_address_host, parse_host_port
from distributed.comm.core import BaseListener, CommClosedError
from distributed.comm.utils import ensure_concrete_host
from distributed.utils import get_ip

import aioucx
from aioucx.integrations.dask.addresses import PREFIX, format_address, resolve
from aioucx.integrations.dask.comm import Comm
from aioucx.integrations.dask.log import log
from aioucx.integrations.dask.workers import SharedWorker, worker_at

_EVERY_ADDRESS = "0.0.0.0"  # as Dask writes it, whether or not IPv6 is included


class Listener(BaseListener):
    prefix = PREFIX  # Dask's worker reads this by name

    def __init__(
        self,
        location: str,
        handle_comm: Callable[[Comm], object],
        deserialize: bool,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        ssl_context: SSLContext | None = None,
        **other_backends_arguments: object,
    ) -> None:
        super().__init__()
        self._host, self._port = parse_host_port(location, default_port)
        self._handle_comm = handle_comm
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._ssl = ssl_context
        self._started: tuple[SharedWorker, aioucx.Listener] | None = None

    @property
    def listen_address(self) -> str:
        return format_address(self._host or _EVERY_ADDRESS, self._port)

    @property
    def contact_address(self) -> str:
        host = ensure_concrete_host(self._host, self._default_host)  # type: ignore[no-untyped-call]
        return format_address(host, self._port)

    def get_host_port(self) -> tuple[str, int]:
        """Where it listens."""
        if not self._started:
            raise ValueError("the listener has not started, or has stopped")
        return self._host or _EVERY_ADDRESS, self._port

    async def start(self) -> None:
        if self._host:
            self._host, *_ = await resolve(self._host)
        if self._host in ("", _EVERY_ADDRESS, "::"):
            self._default_host = self._default_host or _address_facing_scheduler(self._handle_comm)
        shared = worker_at(self._host, self._port)
        with shared:  # which frees the port, if the context is refused
            self._started = shared, shared.worker.listen(ssl=self._ssl)
            self._port, shared.listening = shared.worker.port, True
            shared.spawn(self._accept(*self._started))

    def stop(self) -> None:
        """Stop accepting. The comms live on."""
        if self._started:
            (shared, listener), self._started = self._started, None
            listener.close()
            shared.listening = False

    async def _accept(self, shared: SharedWorker, listener: aioucx.Listener) -> None:
        with suppress(aioucx.EndpointClosedError):
            while True:
                shared.spawn(self._serve(shared, await listener.accept()))

    async def _serve(self, shared: SharedWorker, endpoint: aioucx.Endpoint) -> None:
        comm = Comm(shared, endpoint, self._deserialize)
        comm.allow_offload = self._allow_offload
        if not self._started:  # stopped meanwhile, and too early for `abort_handshaking_comms`
            comm.abort()
            return
        try:
            await self.on_connection(comm)
        except CommClosedError:
            log.info("Connection from %s closed during the handshake", comm.peer_address)
            return
        if inspect.isawaitable(handled := self._handle_comm(comm)):
            await handled


def _address_facing_scheduler(handle_comm: object) -> str | None:
    """A Dask worker passes this as `default_host`, but only to `tcp://` and `tls://`."""
    server = getattr(handle_comm, "__self__", None)
    if isinstance(server, Worker):
        return str(get_ip(get_address_host(server.scheduler.address)))  # type: ignore[no-untyped-call]
    return None
