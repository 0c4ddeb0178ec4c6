"""Raw TCP through the loop's socket calls, with no framing: both sides know each size."""

import asyncio
import platform
import socket
from functools import partial

from bench.stacks.base import HOST, BaseStack, Call, Handler, Link


class SocketLink(Link):
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket = sock
        self._loop = asyncio.get_running_loop()

    def sender(self, payload: bytes) -> Call:
        return partial(self._loop.sock_sendall, self._socket, payload)

    def receiver(self, size: int) -> Call:
        return partial(self._fill, memoryview(bytearray(size)))

    async def _fill(self, buffer: memoryview) -> None:
        while buffer:
            if not (size := await self._loop.sock_recv_into(self._socket, buffer)):
                raise ConnectionError("the peer left")
            buffer = buffer[size:]


class Stack(BaseStack):
    version = platform.release()

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        servers = [socket.create_server((HOST, 0)) for _ in range(clients)]
        self._tasks = [asyncio.create_task(self._accept(server, handler)) for server in servers]
        return [server.getsockname()[1] for server in servers]

    async def connect(self, port: int) -> Link:
        return SocketLink(socket.create_connection((HOST, port)))

    async def _accept(self, server: socket.socket, handler: Handler) -> None:
        server.setblocking(False)
        sock, _ = await asyncio.get_running_loop().sock_accept(server)
        await handler(SocketLink(sock))
