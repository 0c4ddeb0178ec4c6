"""Where active messages wait for `am_recv`."""

import asyncio
import sys
from typing import Any

import aioucx

_OVERHEAD = 128  # bytes charged per message, so that empty ones fill the inbox too


class Inbox:
    """Takes one tag's messages ahead of their reader, until it holds `recv_budget` bytes.

    In ucxx an `am_send` of any size completes with no receive posted.
    """

    def __init__(self, endpoint: aioucx.Endpoint, tag: int) -> None:
        self._endpoint = endpoint
        self._tag = tag
        self._room = endpoint.worker.config.recv_budget
        self._taken = asyncio.Event()
        self._arrivals: asyncio.Queue[aioucx.Message[Any] | aioucx.Error] = asyncio.Queue()

    async def fill(self) -> None:
        """Run until the endpoint has ended and has no message left."""
        while True:
            while self._room <= 0:
                self._taken.clear()
                await self._taken.wait()
            try:
                message = await self._endpoint.recv(self._tag)
            except aioucx.Error as error:
                self._arrivals.put_nowait(error)
                if isinstance(error, ConnectionError):
                    return
            else:
                self._room -= len(message.data) + _OVERHEAD
                self._arrivals.put_nowait(message)

    async def take(self) -> aioucx.Message[Any]:
        """The next message. Cancelling loses nothing."""
        arrival = await self._arrivals.get()
        if isinstance(arrival, aioucx.Error):
            if isinstance(arrival, ConnectionError):
                self._arrivals.put_nowait(arrival)  # every later reader must hear it too
            raise arrival
        self._room += len(arrival.data) + _OVERHEAD
        self._taken.set()
        return arrival

    def discard(self) -> None:
        """Stop holding `fill` back, so that it sees the endpoint's end."""
        self._room = sys.maxsize
        self._taken.set()
