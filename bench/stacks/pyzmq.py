"""pyzmq's asyncio and blocking sockets, as a PAIR over TCP for each client, or as PUB and SUB."""

import asyncio
import threading
from functools import partial

import msgpack
import zmq
import zmq.asyncio

from bench.stacks.base import HOST, LARGE, BaseStack, BlockingCalls, Call, Handler, Link, Publish

_JOIN_TIME = 0.2  # seconds for a subscription to reach the publisher, of which nothing tells


class PairLink(Link):
    def __init__(self, sock: zmq.asyncio.Socket) -> None:
        self._socket = sock

    def sender(self, payload: bytes) -> Call:
        return partial(self._socket.send, payload, copy=len(payload) < LARGE)

    def receiver(self, size: int) -> Call:
        # libzmq has already stored the message, so `recv_into` would only add a copy.
        return partial(self._socket.recv, copy=size < LARGE)


class Stack(BaseStack):
    version = zmq.pyzmq_version()

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        sockets = [zmq.asyncio.Context.instance().socket(zmq.PAIR) for _ in range(clients)]
        self._tasks = [asyncio.create_task(handler(PairLink(sock))) for sock in sockets]
        return [sock.bind_to_random_port(f"tcp://{HOST}") for sock in sockets]

    async def connect(self, port: int) -> Link:
        sock = zmq.asyncio.Context.instance().socket(zmq.PAIR)
        sock.connect(f"tcp://{HOST}:{port}")
        return PairLink(sock)

    def echo_in_thread(self) -> int:
        def echo() -> None:
            while True:
                sock.send(sock.recv())

        sock = zmq.Context.instance().socket(zmq.PAIR)
        port = sock.bind_to_random_port(f"tcp://{HOST}")
        threading.Thread(target=echo, daemon=True).start()
        return port

    def connect_blocking(self, port: int) -> BlockingCalls:
        sock = zmq.Context.instance().socket(zmq.PAIR)
        sock.connect(f"tcp://{HOST}:{port}")
        return sock.send, sock.recv

    async def publisher(self) -> tuple[int, Publish]:
        sock, pack = zmq.asyncio.Context.instance().socket(zmq.PUB), msgpack.Packer().pack
        port = sock.bind_to_random_port(f"tcp://{HOST}")
        # One frame is faster than a multipart message.
        return port, lambda topic, value: sock.send(topic.encode() + b" " + pack(value))

    async def subscriber(self, port: int, topic: str) -> Call:
        sock = zmq.asyncio.Context.instance().socket(zmq.SUB)
        sock.subscribe(topic)
        sock.connect(f"tcp://{HOST}:{port}")
        await asyncio.sleep(_JOIN_TIME)

        async def receive() -> object:
            return msgpack.unpackb((await sock.recv()).partition(b" ")[2])

        return receive
