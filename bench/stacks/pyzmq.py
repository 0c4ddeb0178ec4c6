"""pyzmq's asyncio and blocking sockets, as a PAIR over TCP for each client, or as PUB and SUB."""

import asyncio
import threading
from functools import partial

import msgpack
import zmq
import zmq.asyncio

from bench.stacks.base import (
    HOST,
    LARGE,
    BaseStack,
    BlockingHandler,
    BlockingLink,
    Call,
    Handler,
    Link,
    Publish,
)

_JOIN_TIME = 0.2  # seconds for a subscription to reach the publisher, of which nothing tells


class PairLink(Link, BlockingLink):
    """Its calls are awaited or block, as those of its socket do."""

    def __init__(self, sock: zmq.Socket) -> None:
        self._socket = sock

    def sender(self, payload: bytes) -> Call:
        if len(payload) < LARGE:
            return partial(self._socket.send, payload)
        return partial(self._socket.send, payload, copy=False)

    def receiver(self, size: int) -> Call:
        # libzmq has already stored the message, so `recv_into` would only add a copy.
        return self._socket.recv if size < LARGE else partial(self._socket.recv, copy=False)


class Stack(BaseStack):
    version = zmq.pyzmq_version()

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        sockets = [zmq.asyncio.Context.instance().socket(zmq.PAIR) for _ in range(clients)]
        self._tasks = [asyncio.create_task(handler(PairLink(sock))) for sock in sockets]
        return [self._bind(sock) for sock in sockets]

    async def connect(self, port: int) -> Link:
        sock = zmq.asyncio.Context.instance().socket(zmq.PAIR)
        sock.connect(self._address(port))
        return PairLink(sock)

    def listen_blocking(self, handler: BlockingHandler) -> int:
        sock = zmq.Context.instance().socket(zmq.PAIR)
        port = self._bind(sock)
        threading.Thread(target=handler, args=[PairLink(sock)], daemon=True).start()
        return port

    def connect_blocking(self, port: int) -> BlockingLink:
        sock = zmq.Context.instance().socket(zmq.PAIR)
        sock.connect(self._address(port))
        return PairLink(sock)

    async def publisher(self) -> tuple[int, Publish]:
        sock, pack = zmq.asyncio.Context.instance().socket(zmq.PUB), msgpack.Packer().pack
        port = self._bind(sock)
        # One frame is faster than a multipart message.
        return port, lambda topic, value: sock.send(topic.encode() + b" " + pack(value))

    async def subscriber(self, port: int, topic: str) -> Call:
        sock = zmq.asyncio.Context.instance().socket(zmq.SUB)
        sock.subscribe(topic)
        sock.connect(self._address(port))
        await asyncio.sleep(_JOIN_TIME)

        async def receive() -> object:
            return msgpack.unpackb((await sock.recv()).partition(b" ")[2])

        return receive

    def _bind(self, sock: zmq.Socket) -> int:
        return sock.bind_to_random_port(f"tcp://{HOST}")

    def _address(self, port: int) -> str:
        return f"tcp://{HOST}:{port}"
