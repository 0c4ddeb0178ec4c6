"""How the frames of one Dask message travel as aioucx messages.

The head lists every frame and carries the small ones. Each large frame follows as a message of
its own, tagged with its index. A huge one waits to be read, and then goes straight into the array
that will keep it.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from distributed.protocol.utils import host_array
from distributed.utils import ensure_memoryview

import aioucx

Frame = bytes | bytearray | memoryview
T = TypeVar("T")

LARGE_FRAME = 256 * 1024  # bytes; below this, a place in the head costs less than a message
HUGE_FRAME = 2 * 1024 * 1024  # bytes; below this, a TCP socket's buffers may take a frame unread

_VERSION = 1
_HEAD_TAG = 2**64 - 1
_PREFIX = struct.Struct("<BI")  # version, number of frames
_ENTRY = struct.Struct("<BQ")  # kind, size

# The kinds of frame. Dask cuts a huge buffer into shards, and rejoins them with no copy only if
# they adjoin.
_SMALL, _LARGE, _NEXT_SHARD = range(3)


class Packed(NamedTuple):
    """One Dask message, ready to send. Its large frames may be views of the writer's arrays."""

    head: bytes
    large: dict[int, memoryview]  # by index
    size: int

    @property
    def borrowed_size(self) -> int:
        return sum(len(frame) for frame in self.large.values() if _may_change(frame))

    def copy_frames(self) -> None:
        """Stop borrowing the writer's arrays."""
        for index, frame in self.large.items():
            self.large[index] = _unchanging(frame)


def _may_change(frame: memoryview) -> bool:
    return not isinstance(frame.obj, bytes)  # a read-only view may be of a writable array


def _unchanging(frame: memoryview) -> memoryview:
    return memoryview(bytes(frame)) if _may_change(frame) else frame


def pack_frames(frames: Sequence[Frame]) -> Packed:
    """Copy the small frames into the head, and borrow the large ones."""
    entries = [_PREFIX.pack(_VERSION, len(frames))]
    small = []
    large: dict[int, memoryview] = {}
    large_size = 0
    last_buffer = None
    for index, frame in enumerate(frames):
        view = memoryview(frame)
        size, buffer = view.nbytes, view.obj
        if buffer is last_buffer or size >= LARGE_FRAME:
            entries.append(_ENTRY.pack(_NEXT_SHARD if buffer is last_buffer else _LARGE, size))
            large_size += size
            large[index] = ensure_memoryview(view)
        else:
            entries.append(_ENTRY.pack(_SMALL, size))
            small.append(frame if type(frame) is bytes else ensure_memoryview(view))
        last_buffer = buffer if size >= LARGE_FRAME else None
    head = b"".join([*entries, *small])
    return Packed(head, large, len(head) + large_size)


def start_sending(endpoint: aioucx.Endpoint, message: Packed) -> asyncio.Future[Any] | None:
    """Send what needs no waiting, and make tasks that send copies of the rest."""
    parts = deque[tuple[Frame, int]]([(message.head, _HEAD_TAG)])
    parts.extend((frame, index) for index, frame in message.large.items())
    with suppress(ConnectionError):  # a task meets it again
        while parts and endpoint.try_send(*parts[0]):
            parts.popleft()
    if not parts:
        return None
    copies = [(_unchanging(memoryview(part)), tag) for part, tag in parts]
    return asyncio.gather(*(endpoint.send(*copy) for copy in copies))


async def send_when_read(
    endpoint: aioucx.Endpoint, message: Packed, reading: asyncio.Future[None]
) -> None:
    """Send the head, and the frames once the peer has read it. `reading` is done from then on."""
    try:
        await endpoint.send_sync(message.head, _HEAD_TAG)
    finally:
        reading.set_result(None)
    await _together([endpoint.send(frame, index) for index, frame in message.large.items()])


async def recv_frames(endpoint: aioucx.Endpoint) -> list[Frame]:
    """Receive one message's frames, all writable. Each buffer can be freed without the others.

    Raises:
        DecodeError: The peer is not this backend, or is another version of it.
    """
    entries, small = _parse_head(memoryview((await endpoint.recv(_HEAD_TAG)).data))
    frames: list[Frame] = [b""] * len(entries)
    buffers: list[dict[int, int]] = []  # for each large buffer, its shards' sizes by index
    for index, (kind, size) in enumerate(entries):
        if kind == _SMALL:
            frames[index], small = bytearray(small[:size]), small[size:]
        elif kind == _NEXT_SHARD and buffers:
            buffers[-1][index] = size
        else:
            buffers.append({index: size})
    if not buffers:
        return frames
    receives: dict[int, Awaitable[aioucx.Message[Any]]] = {}
    for shards in buffers:
        total = sum(shards.values())
        if len(shards) == 1 and total < HUGE_FRAME:
            # It may be here already, and then `recv` hands over the memory that it arrived in.
            [index] = shards
            receives[index] = endpoint.recv(index, max_size=total)
        else:
            array = host_array(total)
            for (index, size), end in zip(shards.items(), accumulate(shards.values()), strict=True):
                receives[index] = endpoint.recv_into(array[end - size : end], index)
    for index, message in zip(receives, await _together([*receives.values()]), strict=True):
        if len(message.data) != entries[index][1]:
            raise aioucx.DecodeError(f"frame {index} is shorter than the peer said it would be")
        frames[index] = message.data
    return frames


async def _together(calls: Sequence[Awaitable[T]]) -> list[T]:
    """A hundred frames wait for one round trip and not for a hundred, and one needs no task."""
    return [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)


def _parse_head(head: memoryview) -> tuple[list[tuple[int, int]], memoryview]:
    """Split a head into each frame's kind and size, and the small frames' bytes."""
    if len(head) >= _PREFIX.size:
        version, count = _PREFIX.unpack_from(head)
        end = _PREFIX.size + count * _ENTRY.size
        if version == _VERSION and end <= len(head):
            entries = list(_ENTRY.iter_unpack(head[_PREFIX.size : end]))
            if sum(size for kind, size in entries if kind == _SMALL) == len(head) - end:
                return entries, head[end:]
    raise aioucx.DecodeError(f"the peer does not speak version {_VERSION} of aioucx's Dask format")
