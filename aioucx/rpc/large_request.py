"""A request at the server that needs room in its budget. Until it has that, its client keeps it."""

import asyncio
from typing import TYPE_CHECKING

import aioucx
from aioucx.rpc import wire
from aioucx.rpc.calls import Call
from aioucx.rpc.windows import Part

if TYPE_CHECKING:
    from aioucx.rpc.session import Session


class LargeRequest:
    """Its `data` came with the call, or else follows as a part."""

    def __init__(self, session: "Session", number: int, size: int, data: bytearray | None) -> None:
        self._session = session
        self._number = number
        self._size = size
        self._has_room = session.account.try_reserve(size)
        self._part: Part | None = data if self._has_room else None
        self._arrived = asyncio.Event()
        if self._has_room and data is None:
            session.sinks[number] = self._put

    async def fetch(self, call: Call) -> bytearray | Exception:
        if not self._has_room:
            call._state = "waiting for room in recv_budget"
            await self._session.account.reserve(self._size)
            self._has_room = True
            self._session.sinks[self._number] = self._put
            await call.endpoint.send(wire.RESEND, wire.REPLY | self._number)
        call._state = "receiving its arguments"
        while self._part is None:
            await self._arrived.wait()
        part, self._part = self._part, None
        return await part if isinstance(part, asyncio.Task) else part

    def release_room(self) -> None:
        if self._has_room:
            self._has_room = False
            self._session.account.release(self._size)

    def retake_room(self) -> None:
        if not self._has_room:
            self._has_room = True
            self._session.account.take(self._size)

    def close(self) -> None:
        self._session.sinks.pop(self._number, None)
        self._discard()
        self.release_room()

    def _put(self, size: int, part: Part) -> None:
        del self._session.sinks[self._number]
        self._part = part
        if size > self._size:
            self._discard()
            self._part = aioucx.DecodeError("the call is not of the size that it announced")
        self._arrived.set()

    def _discard(self) -> None:
        if isinstance(self._part, asyncio.Task):
            self._part.cancel()
