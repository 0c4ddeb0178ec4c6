"""The blocking endpoint: one side of a connection."""

import contextlib
import math
from collections.abc import Iterable
from concurrent.futures import Future
from copy import copy
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

from aioucx import objects
from aioucx.api import arguments
from aioucx.api.arguments import BufferLike
from aioucx.api.host import GRACE
from aioucx.engine import (
    ALL_BITS,
    HELD_UP,
    STREAM_CHANNEL,
    TAG_CHANNEL,
    Buffer,
    Connection,
    Operation,
    ProbeResult,
    ProtocolRange,
    Receive,
)
from aioucx.errors import (
    EndpointClosedError,
    EndpointResetError,
    Error,
    PeerLostError,
)
from aioucx.inspection import EndpointSnapshot
from aioucx.net.names import plain_address
from aioucx.stats import Stats
from aioucx.sync.futures import Pending
from aioucx.sync.host import Timeout, deadline_after
from aioucx.sync.message import Message, Probe
from aioucx.sync.stream import StreamReader

if TYPE_CHECKING:
    from aioucx.sync.listener import Listener
    from aioucx.sync.worker import Worker


class Endpoint:
    """As `aioucx.Endpoint`, but blocking. A context manager, and an iterator over its messages.

    Attributes:
        worker: The worker that it belongs to.
    """

    def __init__(self, worker: "Worker", connection: Connection) -> None:
        self.worker = worker
        self._connection = connection
        self._host = worker._host
        self._max_size = worker.config.max_message_size
        self._listener: Listener | None = None  # that it came through
        self._stream: StreamReader | None = None

    def __del__(self) -> None:
        # Nobody can read what an ended connection left in its stream, so its credit must come back.
        if self._connection.ended and self._connection.holds_credit:
            self._host.tidy_later(self._connection.abort)

    def __repr__(self) -> str:
        return f"<Endpoint to {self._connection.name}{', closed' if self.closed else ''}>"

    @property
    def local_address(self) -> tuple[str, int]:
        """Our host and port."""
        return plain_address((self._connection.route.local_host, self.worker.port))

    @property
    def peer_address(self) -> tuple[str, int]:
        """The peer's host and port."""
        return plain_address(self._connection.address)

    @property
    def peer_certificate(self) -> dict[str, Any] | None:
        """As `ssl.SSLSocket.getpeercert()`. It is `None` without TLS, or if the peer has none."""
        return self._connection.peer_certificate

    @property
    def uid(self) -> int:
        """A random 64-bit number that is the same at both ends of this connection."""
        return self._connection.uid

    @property
    def closed(self) -> bool:
        """Whether it was closed here, or the peer has ended. Messages may still be unread."""
        return self._connection.cause is not None

    def stats(self) -> Stats:
        """A snapshot of this endpoint's counters."""
        return self._connection.stats()

    def inspect(self) -> EndpointSnapshot:
        """What waits here and for what, futures included, and what is unread. Print it."""
        return self._host.engine.inspect_connection(self._connection, monotonic())

    def protocol_table(self) -> tuple[ProtocolRange, ...]:
        """Which protocol carries which sizes of message to this peer."""
        return self._connection.selection.ranges

    def send(self, data: BufferLike, tag: int = 0, *, timeout: Timeout = None) -> None:
        """Send the bytes of any C-contiguous buffer, and return when it may be reused.

        After a time-out, the peer gets the whole message or none of it.
        """
        deadline = deadline_after(timeout)
        if not self._try_send(data, tag):
            self._send(TAG_CHANNEL, tag, [data], deadline)

    def try_send(self, data: BufferLike, tag: int = 0) -> bool:
        """Send, if that needs no waiting, and say whether it did."""
        if self._try_send(data, tag):
            return True
        with arguments.readable(data) as view:
            if self._host.look(self._connection.send_or_ask, int(tag), view, False, monotonic()):
                return True
        if (error := self._usable().refusal) is not None:
            self._raise_error(error)
        return False

    def isend(self, data: BufferLike, tag: int = 0) -> Future[None]:
        """Start a `send`. Leave the buffer alone until the future is done, or cancelled."""
        tag, view = arguments.unsigned(tag, "tag"), arguments.readable(data)
        connection = self._connection

        def start() -> Operation:
            return connection.send(TAG_CHANNEL, tag, [view], False, False, monotonic())

        return Pending(self._host, connection, start, self._check, view)

    def send_sync(self, data: BufferLike, tag: int = 0, *, timeout: Timeout = None) -> None:
        """As `send`, but return only when a receive has matched the message."""
        self._send(TAG_CHANNEL, tag, [data], deadline_after(timeout), sync=True)

    def send_vectored(
        self, buffers: Iterable[BufferLike], tag: int = 0, *, timeout: Timeout = None
    ) -> None:
        """Send several buffers as one message."""
        self._send(TAG_CHANNEL, tag, buffers, deadline_after(timeout), name="each of buffers")

    def send_obj(self, value: object, tag: int = 0, *, timeout: Timeout = None) -> None:
        """Send a value that msgpack can hold, with NumPy arrays anywhere in it."""
        deadline, parts = deadline_after(timeout), objects.encode(value)
        if len(parts) > 1 or not self._try_send(parts[0], tag):
            self._send(TAG_CHANNEL, tag, parts, deadline, own=True)

    def send_eof(self, *, timeout: Timeout = None) -> None:
        """Send no more messages or stream bytes. The peer can still send, and we can receive."""
        deadline, connection = deadline_after(timeout), self._usable()
        self._check(self._host.call(connection, deadline, connection.send_eof, monotonic()))

    def recv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        max_size: int | None = None,
        timeout: Timeout = None,
    ) -> Message[bytearray]:
        """Receive the oldest message whose tag equals `tag` in the bits of `mask`.

        `None` is any tag. A time-out loses nothing.
        """
        host, connection, deadline = self._host, self._connection, deadline_after(timeout)
        limit = self._max_size
        if max_size is not None:
            limit = arguments.size_limit(max_size, limit)
        if mask is ALL_BITS and (tag is None or (type(tag) is int and 0 <= tag <= ALL_BITS)):
            if connection.unread:
                with host.driver.lock:
                    host.driver.keep_up(monotonic())
                    arrival = host.guard.run(connection.try_recv, TAG_CHANNEL, tag, limit)
                    host.driver.transmit()
                if arrival is not None:
                    return Message(arrival[1], arrival[0], self)
            if tag is None:
                tag = mask = 0
        else:
            tag, mask = arguments.tag_and_mask(tag, mask)
        return self._message(
            host.call(connection, deadline, connection.recv, TAG_CHANNEL, tag, mask, limit, None)
        )

    def recv_into(
        self,
        buffer: BufferLike,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        timeout: Timeout = None,
    ) -> Message[memoryview]:
        """As `recv`, but into a writable, C-contiguous buffer."""
        connection, deadline = self._connection, deadline_after(timeout)
        tag, mask = arguments.tag_and_mask(tag, mask)
        with arguments.writable(buffer) as view:
            receive = self._host.call(
                connection, deadline, connection.recv, TAG_CHANNEL, tag, mask, len(view), view
            )
        return self._message(receive)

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
        return self._irecv(tag, mask, arguments.size_limit(max_size, self._max_size), None)

    def irecv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Future[Message[memoryview]]:
        """Start a `recv_into`. Leave the buffer alone until the future is done, or cancelled."""
        tag, mask = arguments.tag_and_mask(tag, mask)
        view = arguments.writable(buffer)
        return self._irecv(tag, mask, len(view), view)

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> Probe | None:
        """Describe the message that `recv` would get, if one has come."""
        tag, mask = arguments.tag_and_mask(tag, mask)
        probed = self._host.look(self._usable().probe, TAG_CHANNEL, tag, mask, bool(remove))
        return None if probed is None else Probe(self, probed)

    def stream_send(self, data: BufferLike, *, timeout: Timeout = None) -> None:
        """Append bytes to the stream. After a time-out it gets all of them or none."""
        deadline = deadline_after(timeout)
        with arguments.readable(data) as view:
            if view:
                self._send(STREAM_CHANNEL, 0, [view], deadline, own=True)

    def stream_recv(self, size: int, *, exact: bool = False, timeout: Timeout = None) -> bytearray:
        """Read from 1 to `size` bytes of the stream, or none at its clean end.

        With `exact`, wait for all of them. A time-out loses nothing.
        """
        size, deadline = arguments.unsigned(size, "size"), deadline_after(timeout)
        return cast(bytearray, self._stream_reader().read(self, size, exact, None, deadline))

    def stream_recv_into(
        self, buffer: BufferLike, *, exact: bool = False, timeout: Timeout = None
    ) -> int:
        """As `stream_recv`, but into a buffer; return the count."""
        deadline = deadline_after(timeout)
        with arguments.writable(buffer) as view:
            return cast(int, self._stream_reader().read(self, len(view), exact, view, deadline))

    def flush(self, *, timeout: Timeout = None) -> None:
        """Return when the peer's worker has everything that was sent before."""
        connection, deadline = self._connection, deadline_after(timeout)
        self._check(self._host.call(connection, deadline, connection.flush, False, monotonic()))

    def drain(self, *, timeout: Timeout = None) -> None:
        """Return when the messages of earlier sends that have returned are on the network."""
        connection, deadline = self._connection, deadline_after(timeout)
        self._check(self._host.call(connection, deadline, connection.drain, monotonic()))

    def reset(self, *, timeout: Timeout = None) -> None:
        """Discard what is in flight or unread, on both sides, and start a new epoch."""
        connection, deadline = self._connection, deadline_after(timeout)
        self._check(self._host.call(connection, deadline, connection.reset, monotonic()))

    def close(self, *, timeout: Timeout = None) -> None:
        """Discard unread messages, flush, and end the connection. A time-out aborts it.

        Raises:
            ConnectionError: The peer may lack something that was sent, and no earlier call has
                said so. The endpoint is closed all the same.
        """
        deadline = deadline_after(timeout)
        if not self._host.hands_over(lambda: self._close(math.inf, deadline)):
            self._close(math.inf, deadline)

    def abort(self) -> None:
        """End the connection at once. The peer gets `PeerLostError`."""
        self._host.tidy(self._connection.abort)
        self._host.join()

    def wait_closed(self, *, timeout: Timeout = None) -> Error:
        """Wait for the connection's end, and return its cause."""
        self._wait_ended(deadline_after(timeout))
        return cast(Error, self._connection.cause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._host.forked:
            self._close(math.inf if error_type is None else GRACE, math.inf)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message[bytearray]:
        try:
            return self.recv()
        except EndpointClosedError:
            if self._connection.dropped_unread:
                raise
            raise StopIteration from None

    def _usable(self) -> Connection:
        """The connection, after raising any reset that the application has not heard of."""
        with self._host.driver.lock:
            if self._connection.unreported_reset is not None:
                self._raise_error(self._connection.unreported_reset)
        return self._connection

    def _raise_error(self, error: Error) -> NoReturn:
        self._connection.note_reported(error)
        raise copy(error) from None  # one error may fail many calls, each with its own traceback

    def _check(self, operation: Operation) -> None:
        if operation.error is not None:
            self._raise_error(operation.error)

    def _message(self, receive: Receive) -> Message[Any]:
        if receive.error is not None:
            self._raise_error(receive.error)
        return Message(cast(Any, receive.data), receive.tag, self)

    def _irecv(
        self, tag: int | None, mask: int, limit: int, view: memoryview | None
    ) -> Future[Message[Any]]:
        connection, (wanted, mask) = self._connection, arguments.tag_and_mask(tag, mask)

        def start() -> Operation:
            return connection.recv(TAG_CHANNEL, wanted, mask, limit, view)

        return Pending(self._host, connection, start, self._message, view)

    def _try_send(self, data: BufferLike, tag: int) -> bool:
        if type(tag) is not int or not 0 <= tag <= ALL_BITS:
            tag = arguments.unsigned(tag, "tag")
        if type(data) is bytes or type(data) is bytearray:
            return self._send_inline(data, tag)
        with arguments.readable(data) as view:
            return self._send_inline(view, tag)

    def _send_inline(self, data: Buffer, tag: int) -> bool:
        host = self._host
        with host.driver.lock:
            now = monotonic()
            packed = host.driver.packs(now)
            outcome = host.guard.run(self._connection.try_send, tag, data, packed, now)
            host.driver.keep_up(now, outcome == HELD_UP)
        return bool(outcome)

    def _send(
        self,
        channel: int,
        tag: int,
        buffers: Iterable[BufferLike],
        deadline: float,
        *,
        sync: bool = False,
        own: bool = False,
        name: str = "data",
    ) -> None:
        """Lend buffers to the engine for one message. If they are our `own`, they are checked."""
        connection, tag, parts = self._connection, arguments.unsigned(tag, "tag"), list[Buffer]()
        try:
            for each in buffers:
                parts.append(each if own or type(each) is bytes else arguments.readable(each, name))
            self._check(
                self._host.call(
                    connection,
                    deadline,
                    lambda: connection.send(channel, tag, [*parts], sync, False, monotonic()),
                )
            )
        finally:
            for part in parts:  # or a traceback would keep a bytearray from being resized
                if isinstance(part, memoryview):
                    part.release()

    def _fetch(
        self, claim: ProbeResult, limit: int, buffer: memoryview | None, timeout: Timeout
    ) -> Message[Any]:
        if not claim.is_claimed:
            raise ValueError("only a probe made with remove=True can receive its message")
        connection = self._connection
        receive = self._host.call(connection, deadline_after(timeout), claim.recv, limit, buffer)
        self._host.tidy(claim.drop)
        error = receive.error
        if isinstance(error, EndpointResetError) and error is not connection.unreported_reset:
            raise copy(error)  # of an earlier reset, which does not report the latest
        return self._message(receive)

    def _stream_reader(self) -> StreamReader:
        with self._host.driver.lock:
            self._stream = self._stream or StreamReader()
            return self._stream

    def _close(self, grace: float, deadline: float) -> None:
        """Close. Without a `grace` to keep to, raise any loss that is news."""
        connection, host = self._connection, self._host
        with host.driver.lock:
            # By now: another thread's error does not excuse a close that is under way.
            told = connection.end_reported or connection.aborted
            host.tidy(connection.close, monotonic() + grace)
        try:
            self._wait_ended(deadline)
        except BaseException:
            self.abort()
            raise
        loss = connection.loss if grace == math.inf and not told else None
        connection.end_reported |= loss is not None
        host.join()
        if loss is not None:
            self._raise_error(loss)

    def _wait_ended(self, deadline: float) -> None:
        with contextlib.suppress(PeerLostError):  # the worker has failed, which is an end too
            self._host.call(self._connection, deadline, self._connection.watch_end)
