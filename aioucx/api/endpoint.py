"""The endpoint: one side of a connection."""

import struct
from collections.abc import Iterable
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, cast

from aioucx.api import arguments, objects, rma
from aioucx.api.active import ActiveMessages
from aioucx.api.arguments import BufferLike
from aioucx.api.conduit import Conduit
from aioucx.api.driver import BATCH_SIZE
from aioucx.api.message import Message
from aioucx.api.probe import Probe
from aioucx.api.runtime import GRACE
from aioucx.api.stream import StreamReader
from aioucx.engine.snapshots import connection_stats
from aioucx.errors import EndpointClosedError, Error
from aioucx.net.names import plain_address
from aioucx.protocol.selection import ProtocolRange
from aioucx.protocol.sender import Send
from aioucx.stats import Stats
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import ALL_BITS, STREAM_CHANNEL, TAG_CHANNEL

if TYPE_CHECKING:
    from aioucx.api.worker import Worker

_new = object.__new__  # three times as fast as calling a class


class Endpoint:
    """One side of a connection, from `connect` or a listener.

    It is an async context manager, and an async iterator over its messages that ends at a clean
    close. Any operation may raise `EndpointClosedError`, `EndpointResetError` or `PeerLostError`.

    Attributes:
        worker: The worker that it belongs to.
    """

    def __init__(self, worker: "Worker", conduit: Conduit, active: ActiveMessages) -> None:
        self.worker = worker
        self._conduit = conduit
        self._connection = conduit.connection
        self._driver = conduit.driver
        self._active = active
        self._max_size = worker.config.max_message_size

    def __repr__(self) -> str:
        return f"<Endpoint to {self._connection.name}{', closed' if self.closed else ''}>"

    @property
    def local_address(self) -> tuple[str, int]:
        """Our host and port, as the peer sees them unless something translates them."""
        return plain_address((self._connection.route.local_host, self.worker.port))

    @property
    def peer_address(self) -> tuple[str, int]:
        """The peer's host and port."""
        return plain_address(self._connection.address)

    @property
    def uid(self) -> int:
        """A random 64-bit number that is the same at both ends of this connection."""
        return self._connection.id ^ self._connection.peer.connection_id

    @property
    def closed(self) -> bool:
        """Whether it was closed here, or the peer has ended. Messages may still be unread."""
        return self._connection.cause is not None

    def stats(self) -> Stats:
        """A snapshot of this endpoint's counters."""
        return connection_stats(self._connection)

    def protocol_table(self) -> tuple[ProtocolRange, ...]:
        """Which protocol carries which sizes of message to this peer."""
        return self._connection.selection.ranges

    async def send(self, data: BufferLike, tag: int = 0) -> None:
        """Send the bytes of any C-contiguous buffer, and return when it may be reused.

        That is not yet delivery: see `flush`. A rendezvous waits for the peer's receive, and an
        eager message for room at the peer.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        # The common case is spelt out here, as each call saved is a tenth of a message's cost.
        driver, connection, now = self._driver, self._connection, monotonic()
        overdue = now > driver.sending_ends and driver.turn_is_over()
        if type(data) is not bytes and type(data) is not bytearray:
            data = arguments.readable(data)
        try:
            backlog = connection.unreported_reset is None and connection.session.sender.send_inline(
                TAG_CHANNEL, tag, data
            )
        except struct.error:
            backlog = 0  # the tag is bad, and the long way says how
        if not backlog:
            view = memoryview(data) if type(data) is bytearray else data  # locks its size
            await self._conduit.send(_tagged(tag, [view]))
            return
        if driver.packing is not connection or backlog >= BATCH_SIZE:
            driver.dispatch(connection, len(data), now)
        if overdue:
            await driver.pause()

    async def send_sync(self, data: BufferLike, tag: int = 0) -> None:
        """As `send`, but return only when a receive has matched the message.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        await self._conduit.send(_tagged(tag, [arguments.readable(data)], rendezvous=True))

    async def send_vectored(self, buffers: Iterable[BufferLike], tag: int = 0) -> None:
        """Send several buffers as one message. A rendezvous does not join them first.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        parts = [arguments.readable(each, "each of buffers") for each in buffers]
        await self._conduit.send(_tagged(tag, parts))

    async def send_obj(self, value: object, tag: int = 0) -> None:
        """Send a value that msgpack can hold. A tuple arrives as a list.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        await self.send(objects.encode(value), tag)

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
        # As in `send`, the common case is spelt out.
        driver, connection = self._driver, self._connection
        if mask == ALL_BITS and max_size is None and connection.unreported_reset is None:
            inbox = connection.session.receiver.tags
            while monotonic() <= driver.turn_ends or not driver.turn_is_over():
                if arrival := inbox.take_next(tag, self._max_size):
                    message: Message[bytearray] = _new(Message)
                    message.tag, message.data, _ = arrival
                    message.endpoint = self
                    return message
                if inbox.queue.recent or inbox.queue.indexed or inbox.end or not driver.poll():
                    break
        tag, mask = arguments.tag_and_mask(tag, mask)
        limit = arguments.size_limit(max_size, self._max_size)
        return await self._conduit.receive(self._conduit.session().receiver.tags, tag, mask, limit)

    async def recv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Message[memoryview]:
        """As `recv`, but into a writable, C-contiguous buffer.

        Cancelling loses nothing. The buffer may then hold part of a message, and is not touched
        again.

        Raises:
            TruncatedError: The message is larger than the buffer. It is consumed.
        """
        view = memoryview(buffer) if type(buffer) is bytearray else arguments.writable(buffer)
        driver, connection = self._driver, self._connection
        if mask == ALL_BITS and connection.unreported_reset is None:
            inbox = connection.session.receiver.tags
            while monotonic() <= driver.turn_ends or not driver.turn_is_over():
                if arrival := inbox.take_next(tag, len(view)):
                    message: Message[memoryview] = _new(Message)
                    message.tag, data, _ = arrival
                    message.data = filled = view[: len(data)]
                    message.endpoint = self
                    filled[:] = data
                    return message
                if inbox.queue.recent or inbox.queue.indexed or inbox.end or not driver.poll():
                    break
        with view:
            tag, mask = arguments.tag_and_mask(tag, mask)
            inbox = self._conduit.session().receiver.tags
            return await self._conduit.receive(inbox, tag, mask, len(view), view)

    async def recv_obj(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Any:
        """As `recv`, but return the value that `send_obj` sent. Cancelling loses nothing.

        Raises:
            DecodeError: The message is not msgpack. It is consumed, and the endpoint lives on.
        """
        return objects.decode(await self.recv(tag, mask=mask, max_size=max_size))

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> Probe | None:
        """Describe the message that `recv` would get, if one has come.

        With `remove`, no other receive can match it, and the probe receives it.
        """
        tag, mask = arguments.tag_and_mask(tag, mask)
        inbox = self._conduit.session().receiver.tags
        arrival = inbox.queue.find(tag, mask)
        return None if arrival is None else Probe(self._driver, inbox, arrival, remove)

    async def send_am(self, id: int, data: BufferLike = b"", *, header: BufferLike = b"") -> None:
        """Send an active message to the peer's handler for `id`, which has 16 bits.

        The header may have 8 KiB. Data that goes by rendezvous waits until the handler fetches or
        declines it. If this is cancelled, the handler gets all of the data or none of it.
        """
        await self._active.send(id, data, header)

    async def stream_send(self, data: BufferLike) -> None:
        """Append bytes to the stream, and return when the buffer may be reused.

        If this is cancelled, the stream gets all of them or none.
        """
        if view := arguments.readable(data):
            await self._conduit.send(Send(STREAM_CHANNEL, 0, [view]))

    async def stream_recv(self, size: int, *, exact: bool = False) -> bytearray:
        """Read from 1 to `size` bytes of the stream, or none at its clean end.

        With `exact`, wait for all of them; if the stream ends first, raise, and leave the rest
        for a short read. Cancelling loses nothing.
        """
        return cast(
            bytearray, await self._stream.read(arguments.unsigned(size, "size"), exact, None)
        )

    async def stream_recv_into(self, buffer: BufferLike, *, exact: bool = False) -> int:
        """As `stream_recv`, but into a buffer; return the count. Cancelling loses nothing."""
        with arguments.writable(buffer) as view:
            return cast(int, await self._stream.read(len(view), exact, view))

    async def put(self, data: BufferLike, key: BufferLike, offset: int = 0) -> None:
        """Write into a region of the peer, and return when the bytes are there.

        If this is cancelled, all of them are written or none: a put that has started goes on
        from a copy.

        Raises:
            RemoteAccessError: It is out of bounds or lacks the right, or the key has ended.
        """
        await rma.put(self._conduit, data, key, offset)

    async def get(self, buffer: BufferLike, key: BufferLike, offset: int = 0) -> None:
        """Fill a buffer from a region of the peer. It raises as `put` does.

        If this is cancelled, the buffer may be partly filled, and is not touched again.
        """
        await rma.get(self._conduit, buffer, key, offset)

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
        return await rma.atomic(self._conduit, op, key, offset, value, width, compare)

    def fence(self) -> None:
        """Make later puts, gets and atomics take effect after those begun so far, in any task."""
        initiator = self._conduit.session().initiator
        initiator.fence()
        # Again between the tasks created before this call and after it, none of which has begun.
        self._driver.loop.call_soon(initiator.fence)

    async def flush(self) -> None:
        """Return when the peer's worker has everything that was sent before.

        Data moves only while both loops run, so flush before you block yours. Cancelling this
        only stops the waiting.
        """
        await self._conduit.flush()

    async def drain(self) -> None:
        """Return when the messages of earlier sends that have returned are on the network.

        Unlike `flush`, this takes no round trip unless they wait for the peer's acknowledgements,
        and it does not see a loss repaired. Cancelling it only stops the waiting.
        """
        await self._conduit.drain()

    async def reset(self) -> None:
        """Discard what is in flight or unread, on both sides, and start a new epoch.

        Pending operations raise `EndpointResetError`; a peer with none is told by its next. This
        returns when the peer has joined the new epoch. Cancelling it only stops the waiting.
        """
        await self._conduit.reset()

    async def close(self) -> None:
        """Discard unread messages, flush, and end the connection. Cancelling it aborts.

        Raises:
            ConnectionError: The peer may lack something that was sent, and no earlier call has
                said so. The endpoint is closed all the same.
        """
        await self._conduit.close()

    def abort(self) -> None:
        """End the connection at once. The peer gets `PeerLostError`."""
        self._conduit.abort()

    async def wait_closed(self) -> Error:
        """Wait for the connection's end, and return its cause. Cancelling changes nothing."""
        await self._conduit.wait_ended()
        return cast(Error, self._connection.cause)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await (self.close() if error_type is None else self._conduit.close(GRACE))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message[bytearray]:
        try:
            return await self.recv()
        except EndpointClosedError:
            raise StopAsyncIteration from None

    @cached_property
    def _stream(self) -> StreamReader:
        return StreamReader(self._conduit)


def _tagged(tag: int, parts: Iterable[Buffer], rendezvous: bool | None = None) -> Send:
    return Send(TAG_CHANNEL, arguments.unsigned(tag, "tag"), list(parts), rendezvous)
