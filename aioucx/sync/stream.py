"""Ordered bytes: messages on a channel of their own, read without regard to their boundaries."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, cast

from aioucx.engine import ALL_BITS, STREAM_CHANNEL, Connection, Operation, Receive
from aioucx.errors import EndpointClosedError, EndpointResetError, Error

if TYPE_CHECKING:
    from aioucx.sync.endpoint import Endpoint


class StreamReader:
    """Collects messages until a read can be served whole, so one that times out takes nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._generation = 0  # of the epoch that the pieces came from
        self._pieces: deque[memoryview] = deque()
        self._size = 0
        self._failure: Error | None = None

    def read(
        self, endpoint: "Endpoint", size: int, exact: bool, into: memoryview | None, deadline: float
    ) -> bytearray | int:
        """Up to `size` bytes: how many went `into` a buffer, or without one the bytes."""
        connection = endpoint._usable()
        generation = connection.generation
        with self._turn(deadline):
            if generation != self._generation or connection.discarded:
                connection.dropped_unread |= connection.aborted and self._size > 0
                self._generation, self._failure, self._size = generation, None, 0
                self._pieces.clear()
            try:
                while self._size < (size if exact else min(size, 1)):
                    self._collect(endpoint, size, deadline)
            except EndpointClosedError:
                if exact or connection.dropped_unread:
                    raise
            endpoint._host.run(self._top_up, connection, size)
            pieces = self._take(min(size, self._size))
        if into is None:
            return bytearray().join(pieces)
        filled = 0
        for piece in pieces:
            into[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled

    @contextlib.contextmanager
    def _turn(self, deadline: float) -> Iterator[None]:
        if not self._lock.acquire(
            timeout=min(max(deadline - monotonic(), 0), threading.TIMEOUT_MAX)
        ):
            raise TimeoutError("timed out")
        try:
            yield
        finally:
            self._lock.release()

    def _collect(self, endpoint: "Endpoint", size: int, deadline: float) -> None:
        connection = endpoint._connection
        if self._failure is not None:  # bytes are missing here, so none may follow
            endpoint._raise_error(self._failure)
        limit = max(size, endpoint._max_size)
        receive = endpoint._host.call(connection, deadline, self._post, connection, limit)
        if receive.error is not None:
            if not isinstance(receive.error, EndpointResetError):
                self._failure = receive.error
            endpoint._raise_error(receive.error)
        self._add(cast(bytearray, cast(Receive, receive).data))

    # These two are commands, so that no reset comes between the look at the epoch and the receive.

    def _post(self, connection: Connection, limit: int) -> Operation:
        if connection.generation == self._generation:
            return connection.recv(STREAM_CHANNEL, 0, 0, limit, None)
        refused = Operation()
        refused.finish(EndpointResetError(f"the endpoint to {connection.name} was reset"))
        return refused

    def _top_up(self, connection: Connection, size: int) -> None:
        """Add what is to be had without waiting."""
        while (
            self._size < size
            and self._failure is None
            and connection.generation == self._generation
        ):
            if (arrival := connection.try_recv(STREAM_CHANNEL, None, ALL_BITS)) is None:
                return
            self._add(arrival[1])

    def _add(self, data: bytearray) -> None:
        self._pieces.append(memoryview(data))
        self._size += len(data)

    def _take(self, count: int) -> list[memoryview]:
        self._size -= count
        taken = []
        while count:
            piece = self._pieces.popleft()
            if len(piece) > count:
                self._pieces.appendleft(piece[count:])
            taken.append(piece[:count])
            count -= len(taken[-1])
        return taken
