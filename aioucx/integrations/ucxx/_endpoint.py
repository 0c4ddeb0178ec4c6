"""ucxx's `Endpoint`."""

import asyncio
import functools
import itertools
import weakref
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

import aioucx
from aioucx.integrations.ucxx._buffers import (
    ByteArray,
    copy_into,
    pack_frames,
    readable,
    unpack_frames,
    writable,
)
from aioucx.integrations.ucxx._context import Context
from aioucx.integrations.ucxx._link import Link
from aioucx.integrations.ucxx._probe import TagProbeResult
from aioucx.integrations.ucxx._tags import forced_tag, hashed_tag
from aioucx.integrations.ucxx.exceptions import UCXError
from aioucx.services.tasks import from_finaliser

_PERIOD = 10**10  # nanoseconds; ucxx's default wait for a close
_uids = itertools.count(1)


class Endpoint:
    """A connection to a peer. Dropping the last reference closes it.

    A tag is any hashable value, and belongs to this connection; `None` is a tag like any other.
    With `force_tag`, it is a 64-bit number that matches across all of this loop's endpoints.
    """

    def __init__(self, context: Context, endpoint: aioucx.Endpoint, *, paired: bool = True) -> None:
        self._endpoint = endpoint
        self._paired = paired
        self._uid = next(_uids)
        self._received = 0
        self._close_at: int | None = None
        # The connection's id is random, so no forced tag and no other connection's is mistaken
        # for these. Active messages take the id itself.
        self._link = Link(context, endpoint, am_tag=endpoint.uid)
        context.handles.add(self)
        weakref.finalize(self, from_finaliser, context.loop, self._link.release)

    @property
    def uid(self) -> int:
        """A number that no other endpoint in this process has."""
        return self._uid

    @property
    def closed(self) -> bool:
        """Whether either side has ended it. What the peer sent before its end is still readable."""
        return self._link.closed

    @property
    def alive(self) -> bool:
        """The opposite of `closed`."""
        return not self.closed

    async def send(self, buffer: Any, tag: Hashable = None, force_tag: bool = False) -> None:
        """Send a buffer. If cancelled, it arrives whole or not at all, as with every send."""
        await self._link.send(self._endpoint.send, readable(buffer), self._tag(tag, force_tag))

    async def recv(self, buffer: Any, tag: Hashable = None, force_tag: bool = False) -> None:
        """Receive into a buffer. If cancelled, it loses nothing, as with every receive by tag."""
        await self._match(tag, force_tag, writable(buffer))

    async def send_multi(
        self, buffers: Sequence[Any], tag: Hashable = None, force_tag: bool = False
    ) -> None:
        """Send a list or tuple of buffers to `recv_multi`."""
        parts = pack_frames(buffers)
        await self._link.send(self._endpoint.send_vectored, parts, self._tag(tag, force_tag))

    async def recv_multi(self, tag: Hashable = None, force_tag: bool = False) -> list[ByteArray]:
        """Receive the buffers of a `send_multi`."""
        return unpack_frames((await self._match(tag, force_tag)).data)

    async def send_obj(self, obj: Any, tag: Hashable = None) -> None:
        """Send a buffer whose size the peer does not know, to `recv_obj`."""
        await self.send(obj, tag)

    async def recv_obj(
        self, tag: Hashable = None, allocator: Callable[[int], Any] = bytearray
    ) -> Any:
        """Receive a `send_obj` into `allocator(size)`, and return that."""
        # In ucxx the size is a message of its own, and `close_after_n_recv` counts it.
        data = (await self._match(tag, False, counts_as=2)).data
        if allocator is bytearray:
            return data
        buffer = allocator(len(data))
        copy_into(buffer, data)
        return buffer

    async def am_send(self, buffer: Any) -> None:
        """Send an active message: it needs no posted receive, whatever its size."""
        self._check_paired()
        await self._link.send(self._endpoint.send, readable(buffer), self._endpoint.uid)

    async def am_recv(self) -> ByteArray:
        """Receive the next active message. If cancelled, it loses nothing."""
        self._check_paired()
        return np.frombuffer((await self._receive(self._link.inbox.take)).data, np.uint8)

    def tag_probe(
        self, tag: Hashable = None, force_tag: bool = False, remove: bool = False
    ) -> TagProbeResult:
        """Look for a message. With `remove`, only `recv_with_handle` can then receive it."""
        self._link.check_not_released()
        scope = self._endpoint.worker if force_tag and tag is not None else self._endpoint
        return TagProbeResult(scope.probe(self._tag(tag, force_tag), remove=remove), remove)

    async def recv_with_handle(self, buffer: Any, probe_result: TagProbeResult) -> None:
        """Receive the message that `tag_probe(remove=True)` found.

        The handle serves once. If this is cancelled, it loses nothing: call it again.
        """
        await self._receive(probe_result.recv_into, writable(buffer))

    async def close(self, period: int = _PERIOD, max_attempts: int = 1) -> None:
        """Deliver what was sent, and close.

        After `period` nanoseconds, or if cancelled, it goes on in the background.
        """
        if closing := self._link.release():
            await asyncio.wait([closing], timeout=period * max_attempts / 1e9 or None)

    def abort(self, period: int = _PERIOD, max_attempts: int = 1) -> None:
        """Close without waiting, and fail the operations under way."""
        self._link.release(abort_sends=True)

    def close_after_n_recv(self, n: int, count_from_ep_creation: bool = False) -> None:
        """Close once `n` more messages have been received, or `n` in all."""
        total = n if count_from_ep_creation else n + self._received
        if self._close_at is not None:
            raise UCXError(f"close_after_n_recv is already set, to {self._close_at} in all")
        if total < self._received:
            raise UCXError(f"cannot close after {total} messages: {self._received} were received")
        self._close_at = total
        self._count(0)

    def set_close_callback(
        self,
        callback_func: Callable[..., object],
        cb_args: Sequence[object] | None = None,
        cb_kwargs: Mapping[str, object] | None = None,
    ) -> None:
        """Have `callback_func` called once, when either side ends the connection."""
        if self.closed:
            raise RuntimeError("the endpoint is already closed")
        self._link.on_close = functools.partial(callback_func, *cb_args or (), **cb_kwargs or {})

    def _tag(self, tag: Hashable, force_tag: bool) -> int:
        if force_tag and tag is not None:
            return forced_tag(tag)
        self._check_paired()
        return hashed_tag(tag) ^ self._endpoint.uid

    def _check_paired(self) -> None:
        if not self._paired:
            raise TypeError(
                "an endpoint made from a worker address has no endpoint at the other end: "
                "give a tag and force_tag=True"
            )

    def _match(
        self, tag: Hashable, force_tag: bool, into: memoryview | None = None, counts_as: int = 1
    ) -> Awaitable[aioucx.Message[Any]]:
        number = self._tag(tag, force_tag)
        if force_tag and tag is not None:
            return self._receive(self._link.match_anywhere, number, into)
        if into is None:
            return self._receive(self._endpoint.recv, number, counts_as=counts_as)
        return self._receive(self._endpoint.recv_into, into, number)

    async def _receive(
        self,
        start: Callable[..., Awaitable[aioucx.Message[Any]]],
        *args: object,
        counts_as: int = 1,
    ) -> aioucx.Message[Any]:
        message = await self._link.receive(start, *args)
        self._count(counts_as)
        return message

    def _count(self, messages: int) -> None:
        self._received += messages
        if self._close_at is not None and self._received >= self._close_at:
            self.abort()
