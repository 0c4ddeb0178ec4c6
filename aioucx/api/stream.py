"""Ordered bytes: messages on a channel of their own, read without regard to their boundaries."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING, cast

from aioucx.engine import ALL_BITS, COPY_STEP, STREAM_CHANNEL
from aioucx.errors import EndpointClosedError, EndpointResetError, Error

if TYPE_CHECKING:
    from aioucx.api.endpoint import Endpoint


class StreamReader:
    """Keeps the part of a message that the last read had no use for."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._generation = 0  # of the epoch that the leftover came from
        self._leftover: deque[memoryview] = deque()
        self._failure: Error | None = None
        self._retrying = False  # then the leftover is copied in one go, to outrun a short time-out

    async def read(
        self, endpoint: "Endpoint", size: int, exact: bool, into: memoryview | None
    ) -> bytearray | int:
        """Up to `size` bytes: how many went `into` a buffer, or without one the bytes."""
        connection = endpoint._usable()
        generation = connection.generation
        async with self._lock:
            if generation != connection.generation:
                raise EndpointResetError(f"the endpoint to {connection.name} was reset")
            if generation != self._generation or connection.discarded:
                if connection.aborted and self._leftover:
                    connection.dropped_unread = True
                self._generation, self._failure = generation, None
                self._leftover.clear()
            data, filled = bytearray(), 0
            try:
                while filled < size and (exact or not filled or self._has_more(endpoint)):
                    if into is None:
                        piece = await self._next(endpoint, size - filled, None)
                        data += piece
                    else:
                        with into[filled:] as rest:
                            piece = await self._next(endpoint, size - filled, rest)
                    filled += len(piece)
                    del piece  # or a traceback would hold the caller's buffer
            except BaseException as error:
                if filled:  # a read is whole or not at all
                    taken = data if into is None else bytearray(into[:filled])
                    self._leftover.appendleft(memoryview(taken))
                    self._retrying = True
                if exact or connection.dropped_unread or not isinstance(error, EndpointClosedError):
                    raise
            self._retrying = False
            return data if into is None else filled

    def _has_more(self, endpoint: "Endpoint") -> bool:
        """Whether there are bytes to be had without waiting."""
        connection = endpoint._connection
        if not (self._leftover or self._failure) and connection.generation == self._generation:
            arrival = endpoint._guard.run(connection.try_recv, STREAM_CHANNEL, None, ALL_BITS)
            if arrival is not None:
                self._leftover.append(memoryview(arrival[1]))
        return bool(self._leftover)

    async def _next(self, endpoint: "Endpoint", limit: int, into: memoryview | None) -> memoryview:
        connection, scheduler = endpoint._connection, endpoint._scheduler
        if not (self._retrying and self._leftover) and scheduler.must_pause():
            await scheduler.pause()
        if not self._has_more(endpoint):
            if connection.generation != self._generation:
                endpoint._raise_error(EndpointResetError(f"{connection.name} was reset"))
            if self._failure is not None:  # bytes are missing here, so none may follow
                endpoint._raise_error(self._failure)
            most = max(limit, endpoint._max_size)
            receive = endpoint._guard.run(connection.recv, STREAM_CHANNEL, 0, 0, most, into)
            await scheduler.wait(receive, connection)
            if receive.error is not None:
                if not isinstance(receive.error, EndpointResetError):
                    self._failure = receive.error
                endpoint._raise_error(receive.error)
            if isinstance(receive.data, memoryview):
                return receive.data
            self._leftover.append(memoryview(cast(bytearray, receive.data)))
        chunk = self._leftover.popleft()
        piece = chunk[: min(limit, COPY_STEP)]
        if len(piece) < len(chunk):
            self._leftover.appendleft(chunk[len(piece) :])
        if into is not None:
            into[: len(piece)] = piece
        return piece
