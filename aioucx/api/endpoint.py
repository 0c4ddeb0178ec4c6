"""The endpoint: one side of a connection."""

import asyncio
import contextlib
import math
from collections.abc import Iterable
from copy import copy
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

from aioucx import objects
from aioucx.api import active, arguments, replies, rma
from aioucx.api.arguments import BufferLike
from aioucx.api.host import GRACE
from aioucx.api.message import Message
from aioucx.api.probe import Probe
from aioucx.api.stream import StreamReader
from aioucx.engine import (
    ALL_BITS,
    SENT,
    STREAM_CHANNEL,
    TAG_CHANNEL,
    Access,
    Buffer,
    Connection,
    Operation,
    ProbeResult,
    ProtocolRange,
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

if TYPE_CHECKING:
    from aioucx.api.listener import Listener
    from aioucx.api.worker import Worker

_new = object.__new__  # three times as fast as calling a class


class Endpoint:
    """One side of a connection, from `connect` or a listener.

    It is an async context manager, and an async iterator over its messages that ends at a clean
    close. Any operation may raise `EndpointClosedError`, `EndpointResetError` or `PeerLostError`.

    Attributes:
        worker: The worker that it belongs to.
    """

    def __init__(self, worker: "Worker", connection: Connection) -> None:
        self.worker = worker
        self._connection = connection
        self._host = worker._host
        self._guard = worker._host.guard
        self._scheduler = worker._host.scheduler
        self._max_size = worker.config.max_message_size
        self._listener: Listener | None = None  # that it came through
        self._am_task: asyncio.Task[None] | None = None
        self._stream: StreamReader | None = None

    def __del__(self) -> None:
        if not hasattr(self, "_host"):  # `__init__` was interrupted
            return
        # Nobody can read what an ended connection left in its stream, so its credit must come back.
        if self._connection.ended and self._connection.holds_credit and not self._host.stopped:
            self._host.tidy_later(self._connection.abort)

    def __repr__(self) -> str:
        return f"<Endpoint to {self._connection.name}{', closed' if self.closed else ''}>"

    @property
    def local_address(self) -> tuple[str, int]:
        """Our host and port, as the peer sees them unless something translates them."""
        return plain_address((self._connection.route.local_host, self.worker.port))

    @property
    def peer_address(self) -> tuple[str, int]:
        """The peer's host and port. They follow a peer that moves, as behind a NAT."""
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
        """What waits here and for what, and what is unread. Print it. Any thread may ask."""
        return self._host.engine.inspect_connection(self._connection, monotonic())

    def protocol_table(self) -> tuple[ProtocolRange, ...]:
        """Which protocol carries which sizes of message to this peer."""
        return self._connection.selection.ranges

    async def send(self, data: BufferLike, tag: int = 0) -> None:
        """Send the bytes of any C-contiguous buffer, and return when it may be reused.

        That is not yet delivery: see `flush`. A rendezvous waits for the peer's receive, and an
        eager message for room at the peer.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        kind = type(data)
        if (kind is bytes or kind is bytearray) and type(tag) is int and 0 <= tag <= ALL_BITS:
            outcome = self._scheduler.send(self._connection, tag, data, True)
        else:
            outcome = self._try_send(data, tag, True)
        if outcome != SENT:
            await (self._scheduler.pause() if outcome else self._send(TAG_CHANNEL, tag, [data]))

    def try_send(self, data: BufferLike, tag: int = 0) -> bool:
        """Send, if that needs no waiting, and say whether it did. The buffer may be reused at once.

        If it lacks credit it asks the peer for some, so a later try may succeed. A message that
        would go by rendezvous is never sent. It raises as `send` does.
        """
        if self._try_send(data, tag, False):
            return True
        with arguments.readable(data) as view:
            now, command = monotonic(), self._connection.send_or_ask
            if self._guard.run(command, int(tag), view, self._scheduler.packs(now), now):
                return True
        if (error := self._usable().refusal) is not None:
            self._raise_error(error)
        return False

    async def send_sync(self, data: BufferLike, tag: int = 0) -> None:
        """As `send`, but return only when a receive has matched the message.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        await self._send(TAG_CHANNEL, tag, [data], sync=True)

    async def send_vectored(self, buffers: Iterable[BufferLike], tag: int = 0) -> None:
        """Send several buffers as one message. A rendezvous does not join them first.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        await self._send(TAG_CHANNEL, tag, buffers, name="each of buffers")

    async def send_obj(self, value: object, tag: int = 0) -> None:
        """Send a value that msgpack can hold, with NumPy arrays anywhere in it.

        A tuple arrives as a list, except as a key.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        parts = objects.encode(value)
        await (
            self.send(parts[0], tag)
            if len(parts) == 1
            else self._send(TAG_CHANNEL, tag, parts, own=True)
        )

    async def send_eof(self) -> None:
        """Send no more messages or stream bytes. The peer can still send, and we can receive.

        It reads what came before, and then its receives end as at a clean close. Cancelling this
        only stops the waiting for earlier sends to start.

        Raises:
        """
        connection = self._usable()
        await self._finish(self._guard.run(connection.send_eof, monotonic()))

    async def recv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Message[bytearray]:
        """Receive the oldest message whose tag equals `tag` in the bits of `mask`.

        `None` is any tag. Cancelling loses nothing: by the time that this raises, the message is
        back in its place, and a transfer that is under way goes on.

        Raises:
            TruncatedError: The message is larger than `max_size`, which defaults to
                `max_message_size`. It is consumed.
        """
        connection, scheduler = self._connection, self._scheduler
        message: Message[Any]
        receive: Any
        if (
            mask is ALL_BITS
            and max_size is None
            and (tag is None or (type(tag) is int and 0 <= tag <= ALL_BITS))
        ):
            receive = scheduler.recv(connection, tag, self._max_size)
            if type(receive) is tuple:
                message = _new(Message)
                message.tag, message.data, _ = receive
                message.endpoint = self
                return message
        else:
            tag, mask = arguments.tag_and_mask(tag, mask)
            limit = arguments.size_limit(max_size, self._max_size)
            receive = self._guard.run(connection.recv, TAG_CHANNEL, tag, mask, limit, None)
        await scheduler.wait(receive, connection)
        if receive.error is not None:
            self._raise_error(receive.error)
        message = _new(Message)
        message.tag, message.data, message.endpoint = receive.tag, receive.data, self
        return message

    async def recv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Message[memoryview]:
        """As `recv`, but into a writable, C-contiguous buffer.

        Cancelling loses nothing. The buffer may then hold part of a message, and is not touched
        again.

        Raises:
            TruncatedError: The message is larger than the buffer. It is consumed.
        """
        connection = self._connection
        with (
            memoryview(buffer) if type(buffer) is bytearray else arguments.writable(buffer) as view
        ):
            if mask is not ALL_BITS or type(tag) is not int or not 0 <= tag <= ALL_BITS:
                tag, mask = arguments.tag_and_mask(tag, mask)
            receive = self._guard.run(connection.recv, TAG_CHANNEL, tag, mask, len(view), view)
            await self._scheduler.wait(receive, connection)
        if receive.error is not None:
            self._raise_error(receive.error)
        message: Message[Any] = _new(Message)
        message.tag, message.data, message.endpoint = receive.tag, receive.data, self
        return message

    async def recv_obj(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Any:
        """As `recv`, but return the value that `send_obj` sent. Cancelling loses nothing.

        Raises:
            DecodeError: The message is not msgpack. It is consumed, and the endpoint lives on.
        """
        return (await self.recv(tag, mask=mask, max_size=max_size)).obj()

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> Probe | None:
        """Describe the message that `recv` would get, if one has come.

        With `remove`, no other receive can match it, and the probe receives it.
        """
        tag, mask = arguments.tag_and_mask(tag, mask)
        probed = self._guard.run(self._usable().probe, TAG_CHANNEL, tag, mask, bool(remove))
        return None if probed is None else Probe(self, probed)

    async def send_am(self, id: int, data: BufferLike = b"", *, header: BufferLike = b"") -> None:
        """Send an active message to the peer's handler for `id`, which has 16 bits.

        The header may have 8 KiB. Data that goes by rendezvous waits until the handler fetches or
        declines it. If this is cancelled, the handler gets all of the data or none of it.
        """
        id = arguments.unsigned(id, "id", active.ID_BITS)
        head = header if type(header) is bytes else bytes(arguments.readable(header, "header"))
        if len(head) > active.MAX_HEADER:
            raise ValueError(f"header has {len(head)} bytes, and the limit is {active.MAX_HEADER}")
        with arguments.readable(data) as view:
            now = monotonic()
            packed = self._scheduler.packs(now)
            sends = self._guard.run(self._connection.send_am, id, head, view, packed, now)
            watch = replies.watch(self, sends)
            try:
                for send in sends:
                    await self._finish(send)
            except BaseException:
                for send in sends:
                    self._host.tidy(self._connection.cancel, send)
                raise
            finally:
                if watch is not None:
                    watch.cancel()

    async def stream_send(self, data: BufferLike) -> None:
        """Append bytes to the stream, and return when the buffer may be reused.

        If this is cancelled, the stream gets all of them or none.
        """
        with arguments.readable(data) as view:
            if view:
                await self._send(STREAM_CHANNEL, 0, [view], own=True)

    async def stream_recv(self, size: int, *, exact: bool = False) -> bytearray:
        """Read from 1 to `size` bytes of the stream, or none at its clean end.

        With `exact`, wait for all of them; if the stream ends first, raise, and leave the rest
        for a short read. Cancelling loses nothing.
        """
        size = arguments.unsigned(size, "size")
        return cast(bytearray, await self._stream_reader().read(self, size, exact, None))

    async def stream_recv_into(self, buffer: BufferLike, *, exact: bool = False) -> int:
        """As `stream_recv`, but into a buffer; return the count. Cancelling loses nothing."""
        with arguments.writable(buffer) as view:
            return cast(int, await self._stream_reader().read(self, len(view), exact, view))

    async def put(self, data: BufferLike, key: BufferLike, offset: int = 0) -> None:
        """Write into a region of the peer, and return when the bytes are there.

        If this is cancelled, all of them are written or none: a put that has started goes on
        from a copy.

        Raises:
            RemoteAccessError: It is out of bounds or lacks the right, or the key has ended.
        """
        with arguments.readable(data) as view:
            await self._access(rma.transfer("put", view, key, offset))

    async def get(self, buffer: BufferLike, key: BufferLike, offset: int = 0) -> None:
        """Fill a buffer from a region of the peer. It raises as `put` does.

        If this is cancelled, the buffer may be partly filled, and is not touched again.
        """
        with arguments.writable(buffer) as view:
            await self._access(rma.transfer("get", view, key, offset))

    async def atomic(
        self,
        op: str,
        key: BufferLike,
        offset: int,
        value: int,
        *,
        width: int = 8,
        compare: int | None = None,
    ) -> int:
        """Change an unsigned integer of 4 or 8 bytes at the peer, and return its old value.

        `op` is `"add"`, `"and"`, `"or"`, `"xor"`, `"swap"`, or `"cswap"`, which swaps if the old
        value equals `compare`. It needs both rights, and raises as `put` does. If this is
        cancelled, it applies once or not at all.
        """
        return await self._access(rma.atomic(op, key, offset, value, width, compare))

    def fence(self) -> None:
        """Make later puts, gets and atomics take effect after those begun so far, in any task."""
        self._guard.run(self._usable().fence)
        # Again between the tasks created before this call and after it, none of which has begun.
        self._host.loop.call_soon(self._host.tidy, self._connection.fence)

    async def flush(self) -> None:
        """Return when the peer's worker has everything that was sent before.

        Data moves only while both loops run, so flush before you block yours. Cancelling this
        only stops the waiting.
        """
        now = monotonic()
        packed = self._scheduler.packs(now)
        await self._finish(self._guard.run(self._connection.flush, packed, now))

    async def drain(self) -> None:
        """Return when the messages of earlier sends that have returned are on the network.

        Unlike `flush`, this takes no round trip unless they wait for the peer's acknowledgements,
        and it does not see a loss repaired. Cancelling it only stops the waiting.
        """
        await self._finish(self._guard.run(self._connection.drain, monotonic()))

    async def reset(self) -> None:
        """Discard what is in flight or unread, on both sides, and start a new epoch.

        Pending operations raise `EndpointResetError`; a peer with none is told by its next. This
        returns when the peer has joined the new epoch. Cancelling it only stops the waiting.
        """
        await self._finish(self._guard.run(self._connection.reset, monotonic()))

    async def close(self) -> None:
        """Discard unread messages, flush, and end the connection. Cancelling it aborts.

        Raises:
            ConnectionError: The peer may lack something that was sent, and no earlier call has
                said so. The endpoint is closed all the same.
        """
        await self._close()

    def abort(self) -> None:
        """End the connection at once. The peer gets `PeerLostError`."""
        self._host.tidy(self._connection.abort)

    async def wait_closed(self) -> Error:
        """Wait for the connection's end, and return its cause. Cancelling changes nothing."""
        await self._wait_ended()
        return cast(Error, self._connection.cause)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._close(math.inf if error_type is None else GRACE, patient=True)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message[bytearray]:
        try:
            return await self.recv()
        except EndpointClosedError:
            if self._connection.dropped_unread:
                raise
            raise StopAsyncIteration from None

    def _usable(self) -> Connection:
        """The connection, after raising any reset that the application has not heard of."""
        self._host.check_caller()
        if self._connection.unreported_reset is not None:
            self._raise_error(self._connection.unreported_reset)
        return self._connection

    def _raise_error(self, error: Error) -> NoReturn:
        self._connection.note_reported(error)
        raise copy(error) from None  # one error may fail many calls, each with its own traceback

    def _log(self, level: str, event: str, **fields: object) -> None:
        self._host.log(level, event, **self._connection.log_fields, **fields)

    async def _finish(self, operation: Operation) -> None:
        await self._scheduler.wait(operation, self._connection)
        if operation.error is not None:
            self._raise_error(operation.error)

    def _try_send(self, data: BufferLike, tag: int, awaited: bool) -> int:
        if type(tag) is not int or not 0 <= tag <= ALL_BITS:
            tag = arguments.unsigned(tag, "tag")
        if type(data) is bytes:
            return self._scheduler.send(self._connection, tag, data, awaited)
        with arguments.readable(data) as view:
            return self._scheduler.send(self._connection, tag, view, awaited)

    async def _send(
        self,
        channel: int,
        tag: int,
        buffers: Iterable[BufferLike],
        *,
        sync: bool = False,
        own: bool = False,
        name: str = "data",
    ) -> None:
        """Lend buffers to the engine for one message. If they are our `own`, they are checked."""
        tag, parts = arguments.unsigned(tag, "tag"), list[Buffer]()
        watch = None
        try:
            for each in buffers:
                parts.append(each if own or type(each) is bytes else arguments.readable(each, name))
            now = monotonic()
            packed = self._scheduler.packs(now)
            send = self._guard.run(self._connection.send, channel, tag, [*parts], sync, packed, now)
            if not send.done:
                watch = replies.watch(self, [send])
            await self._finish(send)
        finally:
            if watch is not None:
                watch.cancel()
            for part in parts:  # or a traceback would keep a bytearray from being resized
                if isinstance(part, memoryview):
                    part.release()

    async def _fetch(
        self, claim: ProbeResult, limit: int, buffer: memoryview | None = None, *, told: bool = True
    ) -> Message[Any]:
        """Receive a claimed message. An error counts as reported if the application is `told`."""
        receive = self._guard.run(claim.recv, limit, buffer)
        await self._scheduler.wait(receive, self._connection)
        self._host.tidy(claim.drop)
        if receive.error is None:
            return Message(cast(Any, receive.data), receive.tag, self)
        stale = isinstance(receive.error, EndpointResetError) and (
            receive.error is not self._connection.unreported_reset
        )
        if told and not stale:
            self._raise_error(receive.error)
        raise copy(receive.error)

    async def _access(self, access: Access) -> int:
        now = monotonic()
        self._guard.run(self._connection.access, access, self._scheduler.packs(now), now)
        await self._finish(access)
        return access.value

    def _stream_reader(self) -> StreamReader:
        self._stream = self._stream or StreamReader()
        return self._stream

    async def _close(self, grace: float = math.inf, *, patient: bool = False) -> None:
        """Close. Without a `grace` to keep to, raise any loss that is news.

        Cancelling aborts, unless it is `patient`: then the close goes on in the background.
        """
        connection, host = self._connection, self._host
        host.check_caller()
        # By now: another task's error does not excuse a close that is under way.
        told = connection.end_reported or connection.aborted
        host.tidy(connection.close, monotonic() + grace)
        try:
            await self._wait_ended()
        except BaseException:
            if patient:
                host.tidy(connection.close, monotonic() + GRACE)
            else:
                self.abort()
            raise
        if connection.loss is not None and grace == math.inf and not told:
            connection.end_reported = True
            self._raise_error(connection.loss)

    async def _wait_ended(self) -> None:
        if not self._connection.ended:
            with contextlib.suppress(PeerLostError):  # the worker has failed, which is an end too
                watcher = self._guard.run(self._connection.watch_end)
                await self._scheduler.wait(watcher, self._connection)
