"""A bare UDP socket that spins, and never lets the loop run: the floor for Python on this host."""

import asyncio
import platform
import socket
from functools import partial

from bench.stacks.base import HOST, BaseStack, Call, Handler, Link


class SpinningLink(Link):
    def __init__(self, sock: socket.socket, peer: tuple[str, int]) -> None:
        sock.connect(peer)
        sock.setblocking(False)
        self._socket = sock

    def sender(self, payload: bytes) -> Call:
        return partial(self._send, payload)

    def receiver(self, size: int) -> Call:
        return partial(self._spin, bytearray(size))

    async def _send(self, payload: bytes) -> None:
        self._socket.send(payload)

    async def _spin(self, buffer: bytearray) -> int:
        while True:
            try:
                return self._socket.recv_into(buffer)
            except BlockingIOError:
                pass


class Stack(BaseStack):
    version = platform.release()

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        sock = socket.socket(type=socket.SOCK_DGRAM)
        sock.bind((HOST, 0))
        self._task = asyncio.create_task(self._accept(sock, handler))
        return [sock.getsockname()[1]]

    async def connect(self, port: int) -> Link:
        return SpinningLink(socket.socket(type=socket.SOCK_DGRAM), (HOST, port))

    async def _accept(self, sock: socket.socket, handler: Handler) -> None:
        _, peer = sock.recvfrom(1, socket.MSG_PEEK)
        await handler(SpinningLink(sock, peer))
