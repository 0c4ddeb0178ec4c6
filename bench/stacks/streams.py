"""asyncio streams, with a length before each message."""

import asyncio
import platform
import struct
from functools import partial

from bench.stacks.base import HOST, LARGE, BaseStack, Call, Handler, Link

_LENGTH = struct.Struct("!Q")
_READ_LIMIT = 4 << 20  # at the default of 64 KiB, the reader pauses its socket all the time


class StreamLink(Link):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def sender(self, payload: bytes) -> Call:
        return partial(self._send, payload)

    def receiver(self, size: int) -> Call:
        return self._receive

    async def _send(self, payload: bytes) -> None:
        if len(payload) < LARGE:
            self._writer.write(_LENGTH.pack(len(payload)) + payload)
        else:
            self._writer.writelines((_LENGTH.pack(len(payload)), payload))
        await self._writer.drain()

    async def _receive(self) -> bytes:
        (size,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
        return await self._reader.readexactly(size)


class Stack(BaseStack):
    version = platform.python_version()

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        self._server = await asyncio.start_server(
            lambda reader, writer: handler(StreamLink(reader, writer)),
            HOST,
            0,
            limit=_READ_LIMIT,
            ssl=self.server_context,
        )
        return [self._server.sockets[0].getsockname()[1]] * clients

    async def connect(self, port: int) -> Link:
        ends = await asyncio.open_connection(HOST, port, limit=_READ_LIMIT, ssl=self.client_context)
        return StreamLink(*ends)
