"""aioucx, on its default settings."""

from functools import cached_property, partial
from importlib.metadata import version
from ssl import SSLContext
from typing import Any

import structlog  # noqa: F401  # aioucx loads it on first use: do that once, not in every fork

import aioucx
from bench.stacks.base import (
    HOST,
    LARGE,
    BaseStack,
    BlockingHandler,
    BlockingLink,
    Call,
    Handler,
    Link,
    Method,
    Publish,
)


class EndpointLink(Link, BlockingLink):
    """Its calls are awaited or block, as those of its endpoint do."""

    def __init__(self, endpoint: aioucx.Endpoint, tag: int = 0) -> None:
        self._endpoint = endpoint
        self._tag = tag

    def sender(self, payload: bytes) -> Call:
        return partial(self._endpoint.send, payload, self._tag)

    def receiver(self, size: int) -> Call:
        if size < LARGE:
            return partial(self._endpoint.recv, self._tag)
        return partial(self._endpoint.recv_into, bytearray(size), self._tag)

    def tagged(self, tag: int) -> Link:
        return EndpointLink(self._endpoint, tag)

    def array_sender(self, array: object) -> Call:
        return partial(self._endpoint.send_obj, array, self._tag)

    def array_receiver(self) -> Call:
        return partial(self._endpoint.recv_obj, self._tag)


class Stack(BaseStack):
    version = version("aioucx")
    build = "compiled" if getattr(aioucx, "COMPILED", False) else "plain"  # 0.1.0 does not say
    config: aioucx.Config | None = None  # for a variant to set in its subclass
    link = EndpointLink

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        self._listener = await aioucx.listen(
            lambda ep: handler(self.link(ep)),
            HOST,
            0,
            config=self.config,
            **_tls(self.server_context),
        )
        return [self._listener.port] * clients

    async def connect(self, port: int) -> Link:
        tls = _tls(self.client_context)
        return self.link(await aioucx.connect(HOST, port, config=self.config, **tls))

    async def connect_shared(self, port: int) -> Link:
        return self.link(await self._worker.connect(HOST, port))

    # These import what they need themselves, as a baseline may lack it.

    def listen_blocking(self, handler: BlockingHandler) -> int:
        from aioucx import sync

        return sync.listen(lambda ep: handler(self.link(ep)), HOST, config=self.config).port

    def connect_blocking(self, port: int) -> BlockingLink:
        from aioucx import sync

        return self.link(sync.connect(HOST, port, config=self.config))

    async def serve_calls(self, method: Method) -> int:
        from aioucx import rpc

        return (await rpc.serve({"method": method}, HOST, config=self.config)).port

    async def caller(self, port: int) -> Method:
        from aioucx import rpc

        return partial(rpc.Client(HOST, port, config=self.config).call, "method")

    async def publisher(self) -> tuple[int, Publish]:
        from aioucx import pubsub

        publisher = await pubsub.serve(HOST, config=self.config)

        async def publish(topic: str, value: object) -> None:
            publisher.publish(topic, value)

        return publisher.port, publish

    async def subscriber(self, port: int, topic: str) -> Call:
        from aioucx import pubsub

        return (await pubsub.subscribe(HOST, port, topic, config=self.config)).__anext__

    @cached_property
    def _worker(self) -> aioucx.Worker:
        return aioucx.Worker(HOST, config=self.config)


def _tls(context: SSLContext | None) -> dict[str, Any]:
    return {} if context is None else {"ssl": context}  # a baseline may lack the argument
