"""Active messages: each names a handler at the peer, and needs no receive.

One message on their channel holds the header, and the data too if that goes eagerly. Otherwise
the data is announced just before it, on a channel of its own, and waits to be fetched.
"""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TYPE_CHECKING, cast

from aioucx.api import arguments
from aioucx.api.arguments import BufferLike
from aioucx.api.conduit import Conduit
from aioucx.api.probe import Claim
from aioucx.errors import Error, TruncatedError, WithdrawnError
from aioucx.protocol.matching.arrivals import size_of
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.sender import Send
from aioucx.transport.link import format_address
from aioucx.wire.frames import ALL_BITS, AM_CHANNEL, AM_DATA_CHANNEL, AM_PREFIX

if TYPE_CHECKING:
    from aioucx.api.endpoint import Endpoint

ID_BITS = 16
MAX_HEADER = 8 * 1024  # bytes

Handler = Callable[["ActiveMessage"], Awaitable[object] | None]


class ActiveMessage:
    """What a handler is given. A rendezvous that it has not fetched on return is declined.

    Attributes:
        id: The id that the handler was set for.
        header: The sender's header.
        size: The size of the data, in bytes.
        data: The data if it came eagerly, or has been fetched by `fetch`; otherwise `None`.
        endpoint: The endpoint to reply on.
    """

    def __init__(
        self, id: int, header: bytes, size: int, data: bytearray | Claim, endpoint: "Endpoint"
    ) -> None:
        self.id = id
        self.header = header
        self.size = size
        self.data = data if isinstance(data, bytearray) else None
        self.endpoint = endpoint
        self._claim = data if isinstance(data, Claim) else None

    def __repr__(self) -> str:
        return f"<ActiveMessage {self.id} of {self.size} bytes on {self.endpoint!r}>"

    async def fetch(self) -> bytearray:
        """The data, by either protocol. Cancelling loses nothing: call it again.

        Raises:
            WithdrawnError: Its sender cancelled it, or it was declined.
            TruncatedError: It is larger than `max_message_size`.
        """
        if self.data is None:
            limit = self.endpoint.worker.config.max_message_size
            self.data = (await self._unfetched().receive(limit)).data
        return self.data

    async def fetch_into(self, buffer: BufferLike) -> memoryview:
        """As `fetch`, but into a buffer, whose filled part it returns. Cancelling loses nothing."""
        view = arguments.writable(buffer)
        if self.size > len(view):
            self.decline()
            peer = format_address(self.endpoint.peer_address)
            raise TruncatedError(peer, self.size, len(view), self.id)
        if self.data is None:
            await self._unfetched().receive(len(view), view[:])
        else:
            view[: self.size] = self.data
        return view[: self.size]

    def decline(self) -> None:
        """Do without the data of a rendezvous. The send succeeds, and the data never travels."""
        if self._claim is not None:
            self._claim.drop()
            self._claim = None

    def _unfetched(self) -> Claim:
        if self._claim is None:
            raise WithdrawnError(
                "the data was declined, or not fetched before its handler returned"
            )
        return self._claim


class ActiveMessages:
    """One endpoint's active messages. Its handlers run one at a time, so a slow one pushes back."""

    def __init__(self, conduit: Conduit, handlers: dict[int, Handler]) -> None:
        self.task: asyncio.Task[None] | None = None
        self._conduit = conduit
        self._handlers = handlers
        self._data_tags = count(1)

    async def send(self, id: int, data: BufferLike, header: BufferLike) -> None:
        id = arguments.unsigned(id, "id", ID_BITS)
        head, body = bytes(arguments.readable(header, "header")), arguments.readable(data)
        if len(head) > MAX_HEADER:
            raise ValueError(f"header has {len(head)} bytes, and the limit is {MAX_HEADER}")
        if not self._conduit.connection.selection.is_rendezvous(len(body)):
            prefix = AM_PREFIX.pack(len(head), 0)
            await self._conduit.send(Send(AM_CHANNEL, id, [prefix + head, body], rendezvous=False))
            return
        tag = next(self._data_tags)
        call = Send(AM_CHANNEL, id, [AM_PREFIX.pack(len(head), tag) + head], rendezvous=False)
        call.counted = False
        await self._conduit.send(Send(AM_DATA_CHANNEL, tag, [body], rendezvous=True), call)

    def start_handling(self, tasks: set[asyncio.Task[None]]) -> None:
        """Run the handlers for what is queued, in a task that is kept in `tasks`."""
        if self.task is None and self._handlers:
            self.task = self._conduit.driver.start_task(self._handle_all())
            tasks.add(self.task)
            self.task.add_done_callback(tasks.discard)

    async def _handle_all(self) -> None:
        connection, driver = self._conduit.connection, self._conduit.driver
        try:
            while True:
                inbox = connection.session.receiver.inbox(AM_CHANNEL)
                oldest = (inbox.queue.find(id, ALL_BITS) for id in self._handlers)
                first = inbox.queue.find(0, 0)
                if first is not None and first[0] not in self._handlers:
                    # One without a handler waits for it, and holds up no other.
                    first = min(filter(None, oldest), key=lambda each: each[2], default=None)
                if first is None:
                    if not inbox.end and driver.poll():
                        continue
                    return
                with contextlib.suppress(Error):  # it was withdrawn, or its epoch is over
                    if taken := inbox.take_next(first[0], ALL_BITS):
                        payload = taken[1]
                    else:
                        payload = (await Claim(driver, inbox, first).receive(ALL_BITS)).data
                    await self._handle(inbox, first[0], payload)
                if driver.must_pause():
                    await driver.pause()
        finally:
            self.task = None

    async def _handle(self, inbox: Inbox, id: int, payload: bytearray) -> None:
        connection = self._conduit.connection
        if len(payload) < AM_PREFIX.size:
            connection.counters["malformed_drops"] += 1
            return
        header_size, data_tag = AM_PREFIX.unpack_from(payload)
        header = bytes(payload[AM_PREFIX.size : AM_PREFIX.size + header_size])
        del payload[: AM_PREFIX.size + header_size]
        size, data = len(payload), cast("bytearray | Claim", payload)
        if data_tag:
            announced = connection.session.receiver.inbox(AM_DATA_CHANNEL)
            if inbox.discarded or (arrival := announced.queue.find(data_tag, ALL_BITS)) is None:
                return  # withdrawn
            size, data = size_of(arrival), Claim(self._conduit.driver, announced, arrival)
        message = ActiveMessage(id, header, size, data, connection.endpoint())
        try:
            handler = self._handlers.get(id)
            if handler is not None and inspect.isawaitable(result := handler(message)):
                await result
        except Exception as error:
            connection.log("error", "an active-message handler failed", id=id, exc_info=error)
        finally:
            message.decline()
