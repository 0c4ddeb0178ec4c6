"""Ordered bytes: messages on a channel of their own, read without regard to their boundaries."""

from collections import deque
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from aioucx.base.steps import CHECKPOINT, Steps
from aioucx.engine import ALL_BITS, COPY_STEP, STREAM_CHANNEL, Wait
from aioucx.errors import EndpointClosedError, EndpointResetError, Error

if TYPE_CHECKING:
    from aioucx.base.endpoint import BaseEndpoint

Endpoint: TypeAlias = "BaseEndpoint[Any, Any]"


class StreamReader:
    """Serves one read at a time, and keeps the part of a message that the last had no use for."""

    def __init__(self) -> None:
        self._reads: deque[Wait] = deque()  # the first is under way
        self._generation = 0  # of the epoch that the leftover came from
        self._leftover: deque[memoryview] = deque()
        self._failure: Error | None = None
        self._retrying = False  # then the leftover is copied in one go, to outrun a short time-out

    def read(
        self, endpoint: Endpoint, size: int, exact: bool, into: memoryview | None
    ) -> Steps[bytearray | int]:
        """Up to `size` bytes: how many went `into` a buffer, or without one the bytes."""
        connection = endpoint._usable()
        generation, place = connection.generation, Wait("stream_recv", "an earlier read to finish")
        self._reads.append(place)
        try:
            if self._reads[0] is not place:
                yield place
            if generation != connection.generation:
                raise endpoint._about_us(_was_reset(endpoint))
            if generation != self._generation or connection.discarded:
                connection.dropped_unread |= connection.aborted and bool(self._leftover)
                self._generation, self._failure = generation, None
                self._leftover.clear()
            return (yield from self._fill(endpoint, size, exact, into))
        finally:
            self._reads.remove(place)
            if self._reads:
                self._reads[0].finish()

    def _fill(
        self, endpoint: Endpoint, size: int, exact: bool, into: memoryview | None
    ) -> Steps[bytearray | int]:
        data, filled = bytearray(), 0
        try:
            while filled < size and (exact or not filled or self._has_more(endpoint)):
                if into is None:
                    piece = yield from self._next(endpoint, size - filled, None)
                    data += piece
                else:
                    with into[filled:] as rest:
                        piece = yield from self._next(endpoint, size - filled, rest)
                filled += len(piece)
                del piece  # or a traceback would hold the caller's buffer
        except BaseException as error:
            if filled:  # a read is whole or not at all
                taken = data if into is None else bytearray(into[:filled])
                self._leftover.appendleft(memoryview(taken))
                self._retrying = True
            if exact or filled or not isinstance(error, EndpointClosedError):
                raise
            endpoint._check_clean_end(error)
        self._retrying = False
        return data if into is None else filled

    def _has_more(self, endpoint: Endpoint) -> bool:
        """Whether there are bytes to be had without waiting."""
        connection = endpoint._connection
        if not (self._leftover or self._failure) and connection.generation == self._generation:
            arrival = endpoint._guard.run(connection.try_recv, STREAM_CHANNEL, None, ALL_BITS)
            if arrival is not None:
                self._leftover.append(memoryview(arrival[1]))
        return bool(self._leftover)

    def _next(self, endpoint: Endpoint, limit: int, into: memoryview | None) -> Steps[memoryview]:
        connection = endpoint._connection
        if not (self._retrying and self._leftover):
            yield CHECKPOINT
        if not self._has_more(endpoint):
            if connection.generation != self._generation:
                endpoint._raise_error(_was_reset(endpoint))
            if self._failure is not None:  # bytes are missing here, so none may follow
                endpoint._raise_error(self._failure)
            most = max(limit, endpoint._max_size)
            receive = endpoint._guard.run(connection.recv, STREAM_CHANNEL, 0, 0, most, into)
            yield receive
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


def _was_reset(endpoint: Endpoint) -> Error:
    return EndpointResetError(f"the endpoint to {endpoint._connection.name} was reset")
