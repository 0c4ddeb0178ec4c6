"""The blocking endpoint: one side of a connection."""

import math
from collections.abc import Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self, TypeVar

from aioucx import objects
from aioucx.base import rma
from aioucx.base.arguments import BufferLike
from aioucx.base.endpoint import BaseEndpoint
from aioucx.base.steps import Steps
from aioucx.engine import ALL_BITS
from aioucx.errors import EndpointClosedError, Error
from aioucx.sync.driver import BlockingDriver, Timeout
from aioucx.sync.futures import Pending
from aioucx.sync.message import Message, Probe

if TYPE_CHECKING:
    from aioucx.sync.worker import Worker

_Result = TypeVar("_Result")
_new = object.__new__  # three times as fast as calling a class


class Endpoint(BaseEndpoint[Message[Any], Probe]):
    """As `aioucx.Endpoint`, but blocking. A context manager, and an iterator over its messages.

    Attributes:
        worker: The worker that it belongs to.
    """

    worker: "Worker"
    _driver: BlockingDriver
    _message_type = Message
    _probe_type = Probe

    def send(self, data: BufferLike, tag: int = 0, *, timeout: Timeout = None) -> None:
        """Send the bytes of any C-contiguous buffer, and return when it may be reused.

        After a timeout, the peer gets the whole message or none of it.
        """
        driver = self._driver
        if timeout is None and driver.inline.try_send(self._connection, tag, data):
            return
        deadline = driver.deadline_after(timeout)
        if not self._send_inline(data, tag, True):
            driver.run(self._send([data], tag), self._connection, deadline)

    def isend(self, data: BufferLike, tag: int = 0) -> Future[None]:
        """Start a `send`. Leave the buffer alone until the future is done, or cancelled."""
        return self._start(self._send([data], tag))

    def send_sync(self, data: BufferLike, tag: int = 0, *, timeout: Timeout = None) -> None:
        """As `send`, but return only when a receive has matched the message."""
        self._run(self._send([data], tag, sync=True), timeout)

    def send_vectored(
        self, buffers: Iterable[BufferLike], tag: int = 0, *, timeout: Timeout = None
    ) -> None:
        """Send several buffers as one message."""
        self._run(self._send_vectored(buffers, tag), timeout)

    def send_obj(self, value: object, tag: int = 0, *, timeout: Timeout = None) -> None:
        """Send a value made of msgpack's types, arrays, dates, sets and registered classes."""
        if len(parts := objects.encode(value)) == 1:
            self.send(parts[0], tag, timeout=timeout)
        else:
            self._run(self._send(parts, tag), timeout)

    def isend_obj(self, value: object, tag: int = 0) -> Future[None]:
        """Start a `send_obj`. Leave the value's arrays alone until the future is done."""
        return self._start(self._send(objects.encode(value), tag))

    def send_eof(self, *, timeout: Timeout = None) -> None:
        """Send no more messages or stream bytes. You can still receive."""
        self._run(self._send_eof(), timeout)

    def recv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        max_size: int | None = None,
        timeout: Timeout = None,
    ) -> Message[bytearray]:
        """Receive the oldest message whose tag equals `tag` in the bits of `mask`.

        `None` is any tag. A timeout loses nothing.
        """
        driver, connection = self._driver, self._connection
        deadline = math.inf if timeout is None else driver.deadline_after(timeout)
        if mask is ALL_BITS and max_size is None:
            found = driver.inline.try_recv(connection, tag, self._max_size)
            if found is not None:
                message: Message[Any] = _new(Message)
                message.tag, message.data, _ = found
                message.endpoint = self
                return message
        driver.deadline_after(None)  # which refuses what `try_recv` has passed on
        return driver.run(self._recv(tag, mask, max_size), connection, deadline)

    def recv_into(
        self,
        buffer: BufferLike,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        timeout: Timeout = None,
    ) -> Message[memoryview]:
        """As `recv`, but into a writable, C-contiguous buffer."""
        return self._run(self._recv_into(buffer, tag, mask), timeout)

    def recv_obj(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        max_size: int | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """As `recv`, but return the value that `send_obj` sent."""
        return self.recv(tag, mask=mask, max_size=max_size, timeout=timeout).obj()

    def irecv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Future[Message[bytearray]]:
        """Start a `recv`. Cancelling the future loses nothing."""
        return self._start(self._recv(tag, mask, max_size))

    def irecv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Future[Message[memoryview]]:
        """Start a `recv_into`. Leave the buffer alone until the future is done, or cancelled."""
        return self._start(self._recv_into(buffer, tag, mask))

    def irecv_obj(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Future[Any]:
        """Start a `recv_obj`. Cancelling the future loses nothing."""
        return self._start(self._recv_obj(tag, mask, max_size))

    def stream_send(self, data: BufferLike, *, timeout: Timeout = None) -> None:
        """Append bytes to the stream. After a timeout it gets all of them or none."""
        self._run(self._stream_send(data), timeout)

    def stream_recv(self, size: int, *, exact: bool = False, timeout: Timeout = None) -> bytearray:
        """Read from 1 to `size` bytes of the stream, or none at its clean end.

        With `exact`, wait for all of them. A timeout loses nothing.
        """
        return self._run(self._stream_recv(size, exact), timeout)

    def stream_recv_into(
        self, buffer: BufferLike, *, exact: bool = False, timeout: Timeout = None
    ) -> int:
        """As `stream_recv`, but into a buffer; return the count."""
        return self._run(self._stream_recv_into(buffer, exact), timeout)

    def put(
        self, data: BufferLike, key: BufferLike, offset: int = 0, *, timeout: Timeout = None
    ) -> None:
        """Write into a region of the peer. After a timeout, all is written or nothing."""
        self._run(self._put(data, key, offset), timeout)

    def get(
        self, buffer: BufferLike, key: BufferLike, offset: int = 0, *, timeout: Timeout = None
    ) -> None:
        """Fill a buffer from a region of the peer."""
        self._run(self._get(buffer, key, offset), timeout)

    def atomic(
        self,
        op: str,
        key: BufferLike,
        offset: int,
        value: int,
        *,
        width: int = 8,
        compare: int | None = None,
        timeout: Timeout = None,
    ) -> int:
        """Change an unsigned integer of 4 or 8 bytes at the peer, and return its old value."""
        return self._run(self._access(rma.atomic(op, key, offset, value, width, compare)), timeout)

    def flush(self, *, timeout: Timeout = None) -> None:
        """Return when the peer's worker has everything that was sent before."""
        self._run(self._flush(), timeout)

    def drain(self, *, timeout: Timeout = None) -> None:
        """Return when the messages of earlier sends that have returned are on the network."""
        self._run(self._drain(), timeout)

    def reset(self, *, timeout: Timeout = None) -> None:
        """Discard what is in flight or unread, on both sides, and start a new epoch."""
        self._run(self._reset(), timeout)

    def close(self, *, timeout: Timeout = None) -> None:
        """Discard unread messages, flush, and end the connection. A timeout aborts it.

        Raises:
            ConnectionError: The peer may lack something that was sent, and no earlier call has
                said so. The endpoint is closed all the same.
        """
        self._driver.finish(self._close(), self._connection, timeout)

    def wait_closed(self, *, timeout: Timeout = None) -> Error:
        """Wait for the connection's end, and return its cause."""
        return self._run(self._wait_closed(), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None = None, *_: object) -> None:
        self._driver.finish(self._leave(error), self._connection, None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message[bytearray]:
        try:
            return self.recv()
        except EndpointClosedError as error:
            self._check_clean_end(error)
        raise StopIteration

    def _run(self, steps: Steps[_Result], timeout: Timeout) -> _Result:
        return self._driver.run(steps, self._connection, self._driver.deadline_after(timeout))

    def _start(self, steps: Steps[_Result]) -> Future[_Result]:
        return Pending(self._driver, self._connection, steps)

    def _recv_obj(self, tag: int | None, mask: int, max_size: int | None) -> Steps[Any]:
        return (yield from self._recv(tag, mask, max_size)).obj()
