"""Ordered bytes: messages on a channel of their own, read without regard to their boundaries."""

import asyncio
from collections import deque

from aioucx.api.conduit import Conduit
from aioucx.api.message import COPY_STEP
from aioucx.errors import EndpointClosedError, EndpointResetError, Error
from aioucx.protocol.matching.inbox import Inbox
from aioucx.wire.frames import ALL_BITS, STREAM_CHANNEL


class StreamReader:
    """Keeps the part of a message that the last read had no use for."""

    def __init__(self, conduit: Conduit) -> None:
        self._conduit = conduit
        self._lock = asyncio.Lock()
        self._inbox: Inbox | None = None  # of the epoch that the leftover came from
        self._leftover: deque[memoryview] = deque()
        self._failure: Error | None = None
        self._retrying = False  # then the leftover is copied in one go, to outrun a short time-out

    async def read(self, size: int, exact: bool, into: memoryview | None) -> bytearray | int:
        """Up to `size` bytes: how many went `into` a buffer, or without one the bytes."""
        inbox = self._conduit.session().receiver.inbox(STREAM_CHANNEL)
        async with self._lock:
            if inbox is not self._inbox or inbox.discarded:
                self._inbox, self._failure = inbox, None
                self._leftover.clear()
            data, filled = bytearray(), 0
            try:
                while filled < size and (exact or not filled or self._has_more(inbox)):
                    rest = None if into is None else into[filled:]
                    piece = await self._next(inbox, size - filled, rest)
                    if into is None:
                        data += piece
                    filled += len(piece)
            except BaseException as error:
                if filled:  # a read is whole or not at all
                    taken = data if into is None else bytearray(into[:filled])
                    self._leftover.appendleft(memoryview(taken))
                    self._retrying = True
                if exact or not isinstance(error, EndpointClosedError):
                    raise
            self._retrying = False
            return data if into is None else filled

    def _has_more(self, inbox: Inbox) -> bool:
        """Whether there are bytes to be had without waiting."""
        if not (self._leftover or self._failure) and (arrival := inbox.take_next(None, ALL_BITS)):
            self._leftover.append(memoryview(arrival[1]))
        return bool(self._leftover)

    async def _next(self, inbox: Inbox, limit: int, into: memoryview | None) -> memoryview:
        driver = self._conduit.driver
        may_pause = not (self._retrying and self._leftover)
        if may_pause and driver.must_pause():
            await driver.pause()
        if not self._has_more(inbox):
            if self._failure is not None:  # bytes are missing here, so none may follow
                self._conduit.tell(self._failure)
            lent = None if into is None else into[:]  # a receive releases the view that it is given
            most = max(limit, driver.engine.context.config.max_message_size)
            try:
                message = await self._conduit.receive(inbox, 0, 0, most, lent)
            except Error as error:
                self._failure = None if isinstance(error, EndpointResetError) else error
                raise
            if isinstance(message.data, memoryview):
                return message.data
            self._leftover.append(memoryview(message.data))
        chunk = self._leftover.popleft()
        piece = chunk[: min(limit, COPY_STEP)]
        if len(piece) < len(chunk):
            self._leftover.appendleft(chunk[len(piece) :])
        if into is not None:
            into[: len(piece)] = piece
        return piece
