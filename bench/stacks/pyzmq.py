"""pyzmq's asyncio sockets, as a PAIR over TCP for each client."""

import asyncio
from functools import partial

import zmq
import zmq.asyncio

from bench.stacks.base import HOST, LARGE, BaseStack, Call, Handler, Link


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
