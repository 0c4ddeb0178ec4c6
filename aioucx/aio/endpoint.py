"""The endpoint: one side of a connection."""

from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from aioucx import objects
from aioucx.aio import active, replies
from aioucx.aio.driver import LoopDriver
from aioucx.aio.probe import Probe
from aioucx.base import rma
from aioucx.base.arguments import BufferLike
from aioucx.base.endpoint import BaseEndpoint
from aioucx.base.message import Message
from aioucx.base.steps import Steps
from aioucx.engine import ALL_BITS, Connection, Job, Send
from aioucx.errors import EndpointClosedError, Error

if TYPE_CHECKING:
    from aioucx.aio.worker import Worker

_Result = TypeVar("_Result")


class Endpoint(BaseEndpoint[Message[Any], Probe]):
    """One side of a connection, from `connect` or a listener.

    It is an async context manager, and an async iterator over its messages that ends at a clean
    close. Any operation may raise `EndpointClosedError`, `EndpointResetError` or `PeerLostError`.

    Attributes:
        worker: The worker that it belongs to.
    """

    worker: "Worker"
    _driver: LoopDriver
    _message_type = Message
    _probe_type = Probe

    def __init__(self, worker: "Worker", connection: Connection) -> None:
        super().__init__(worker, connection)
        self._scheduler = worker._driver.scheduler
        self._am_job: Job | None = None

    async def send(self, data: BufferLike, tag: int = 0) -> None:
        """Send the bytes of any C-contiguous buffer, and return when it may be reused.

        The message may not have arrived yet: see `flush`. A rendezvous waits for the peer's
        receive, and an eager message for room at the peer.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        if (rest := self._scheduler.begin_send(self, self._connection, data, tag)) is not None:
            await rest

    async def send_sync(self, data: BufferLike, tag: int = 0) -> None:
        """As `send`, but return only when a receive has matched the message.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        await self._run(self._send([data], tag, sync=True))

    async def send_vectored(self, buffers: Iterable[BufferLike], tag: int = 0) -> None:
        """Send several buffers as one message. A rendezvous sends them without a copy.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        await self._run(self._send_vectored(buffers, tag))

    async def send_obj(self, value: object, tag: int = 0) -> None:
        """Send a value made of msgpack's types, arrays, dates, sets and registered classes.

        A tuple arrives as a list, except as a key.

        If this is cancelled, the peer gets the whole message or none of it.
        """
        parts = objects.encode(value)
        await (self.send(parts[0], tag) if len(parts) == 1 else self._run(self._send(parts, tag)))

    async def send_eof(self) -> None:
        """Send no more messages or stream bytes. You can still receive.

        The peer reads what you sent before, and then sees a clean end. Cancelling this only stops
        the waiting for earlier sends to start.
        """
        await self._run(self._send_eof())

    async def recv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Message[bytearray]:
        """Receive the oldest message whose tag equals `tag` in the bits of `mask`.

        `None` is any tag. Cancelling loses nothing: by the time that this raises, the message is
        back in its place, and a transfer that is under way goes on.

        Raises:
            TruncatedError: The message is larger than `max_size`, which defaults to
                `max_message_size`. It is discarded.
        """
        if mask is not ALL_BITS or max_size is not None:
            return await self._run(self._recv(tag, mask, max_size))
        found = self._scheduler.begin_recv(self, self._connection, tag, self._max_size)
        if type(found) is Message:
            return found
        await self._scheduler.wait(found, self._connection)
        return self._scheduler.end_recv(self, found)

    async def recv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Message[memoryview]:
        """As `recv`, but into a writable, C-contiguous buffer.

        Cancelling loses nothing. The buffer may then hold part of a message, and is not touched
        again.

        Raises:
            TruncatedError: The message is larger than the buffer. It is discarded.
        """
        return await self._run(self._recv_into(buffer, tag, mask))

    async def recv_obj(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Any:
        """As `recv`, but return the value that `send_obj` sent. Cancelling loses nothing.

        Raises:
            DecodeError: The message is not msgpack. It is discarded, and the endpoint stays open.
        """
        return (await self.recv(tag, mask=mask, max_size=max_size)).obj()

    async def send_am(self, id: int, data: BufferLike = b"", *, header: BufferLike = b"") -> None:
        """Send an active message to the peer's handler for `id`, which has 16 bits.

        The header may have 8 KiB. Data that goes by rendezvous waits until the handler fetches or
        declines it. If this is cancelled, the handler gets all of the data or none of it.
        """
        await self._run(active.send(self, id, header, data))

    async def stream_send(self, data: BufferLike) -> None:
        """Append bytes to the stream, and return when the buffer may be reused.

        If this is cancelled, the stream gets all of them or none.
        """
        await self._run(self._stream_send(data))

    async def stream_recv(self, size: int, *, exact: bool = False) -> bytearray:
        """Read from 1 to `size` bytes of the stream, or none at its clean end.

        With `exact`, wait for all of them; if the stream ends first, this raises, and a read
        without `exact` gets the remaining bytes. Cancelling loses nothing.
        """
        return await self._run(self._stream_recv(size, exact))

    async def stream_recv_into(self, buffer: BufferLike, *, exact: bool = False) -> int:
        """As `stream_recv`, but into a buffer; return the count. Cancelling loses nothing."""
        return await self._run(self._stream_recv_into(buffer, exact))

    async def put(self, data: BufferLike, key: BufferLike, offset: int = 0) -> None:
        """Write into a region of the peer, and return when the bytes are there.

        If this is cancelled, all of them are written or none: a put that has started goes on
        from a copy.

        Raises:
            RemoteAccessError: The range is out of bounds, the region's `read` or `write` forbids
                the access, or the region is unmapped.
        """
        await self._run(self._put(data, key, offset))

    async def get(self, buffer: BufferLike, key: BufferLike, offset: int = 0) -> None:
        """Fill a buffer from a region of the peer. It raises as `put` does.

        If this is cancelled, the buffer may be partly filled, and is not touched again.
        """
        await self._run(self._get(buffer, key, offset))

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
        value equals `compare`. The region must be readable and writable. It raises as `put` does.
        If this is cancelled, it applies once or not at all.
        """
        return await self._run(self._access(rma.atomic(op, key, offset, value, width, compare)))

    def fence(self) -> None:
        """Make later puts, gets and atomics take effect after those begun so far, in any task."""
        super().fence()
        # Again between the tasks created before this call and after it, none of which has begun.
        self._driver.loop.call_soon(self._driver.run_cleanup, self._connection.fence)

    async def flush(self) -> None:
        """Return when the peer's worker has everything that was sent before.

        Data moves only while both loops run, so flush before you block yours. Cancelling this
        only stops the waiting.
        """
        await self._run(self._flush())

    async def drain(self) -> None:
        """Return when the messages of earlier sends that have returned are on the network.

        Unlike `flush`, this usually takes no round trip, and does not wait for lost datagrams to be
        sent again. Cancelling it only stops the waiting.
        """
        await self._run(self._drain())

    async def reset(self) -> None:
        """Discard what is in flight or unread, on both sides, and start a new epoch.

        Pending calls raise `EndpointResetError`. If the peer has none, its next call raises it.
        This returns when the peer has joined the new epoch. Cancelling it only stops the waiting.
        """
        await self._run(self._reset())

    async def close(self) -> None:
        """Discard unread messages, flush, and end the connection. Cancelling it aborts.

        Raises:
            ConnectionError: The peer may lack something that was sent, and no earlier call has
                said so. The endpoint is closed all the same.
        """
        await self._scheduler.finish(self._close(), self._connection)

    async def wait_closed(self) -> Error:
        """Wait for the connection's end, and return its cause. Cancelling changes nothing."""
        return await self._run(self._wait_closed())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, error_type: object, error: BaseException | None = None, *_: object
    ) -> None:
        await self._scheduler.finish(self._leave(error), self._connection)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message[bytearray]:
        try:
            return await self.recv()
        except EndpointClosedError as error:
            self._check_clean_end(error)
        raise StopAsyncIteration

    def _run(self, steps: Steps[_Result]) -> Awaitable[_Result]:
        return self._scheduler.run(steps, self._connection)

    def _finish_sends(self, sends: list[Send]) -> Steps[None]:
        steps = super()._finish_sends(sends)
        message = active.handling.get()
        if message is None or (sends[0].done and sends[-1].done):
            return steps
        return replies.watched(steps, self, sends, message)
