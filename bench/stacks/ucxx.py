"""Real UCX through ucxx. `UCXPY_PROGRESS_MODE` picks its mode, and `UCX_TLS` its transport."""

from functools import partial
from typing import Any

import ucxx  # type: ignore[import-not-found]

from bench.stacks.base import HOST, BaseStack, Call, Handler, Link


class EndpointLink(Link):
    def __init__(self, endpoint: Any, tag: int | None = None) -> None:
        self._endpoint = endpoint
        self._tag = tag

    def sender(self, payload: bytes) -> Call:
        return partial(self._endpoint.send, payload, self._tag)

    def receiver(self, size: int) -> Call:
        return partial(self._endpoint.recv, bytearray(size), self._tag)

    def tagged(self, tag: int) -> Link:
        return EndpointLink(self._endpoint, tag)


class Stack(BaseStack):
    version = ucxx.__version__

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        async def on_endpoint(endpoint: Any) -> None:  # ucxx awaits only an `async def`
            await handler(EndpointLink(endpoint))

        self._listener = ucxx.create_listener(on_endpoint)
        return [self._listener.port] * clients

    async def connect(self, port: int) -> Link:
        return EndpointLink(await ucxx.create_endpoint(HOST, port))
