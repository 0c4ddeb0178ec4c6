"""How the frames of one Dask message travel as aioucx messages.

The head lists every frame and carries the small ones. Each large frame follows as a message of
its own, tagged with its index, from the sender's memory straight into the array that will keep it.
"""

import asyncio
import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate

from distributed.protocol.utils import host_array
from distributed.utils import ensure_memoryview

import aioucx

Frame = bytes | bytearray | memoryview

LARGE_FRAME = 256 * 1024  # bytes; below this, copying costs less than a rendezvous

_VERSION = 1
_HEAD_TAG = 2**64 - 1
_PREFIX = struct.Struct("<BI")  # version, number of frames
_ENTRY = struct.Struct("<BQ")  # kind, size


class _Kind(IntEnum):
    SMALL = 0
    LARGE = 1
    # Dask cuts a huge buffer into shards, and rejoins them with no copy only if they adjoin.
    NEXT_SHARD = 2


def _classify(frames: Sequence[Frame]) -> Iterator[_Kind]:
    large_buffer = None
    for frame in frames:
        view = memoryview(frame)
        if view.obj is large_buffer:
            yield _Kind.NEXT_SHARD
        else:
            yield _Kind.LARGE if view.nbytes >= LARGE_FRAME else _Kind.SMALL
        large_buffer = view.obj if view.nbytes >= LARGE_FRAME else None


async def send_frames(endpoint: aioucx.Endpoint, frames: Sequence[Frame]) -> None:
    """Send one message's frames. With a large one among them, this waits for the peer to read."""
    head: list[Frame] = [_PREFIX.pack(_VERSION, len(frames))]
    small, large = [], {}
    for index, (kind, frame) in enumerate(zip(_classify(frames), frames, strict=True)):
        view = ensure_memoryview(frame)
        head.append(_ENTRY.pack(kind, view.nbytes))
        if kind is _Kind.SMALL:
            small.append(view)
        else:
            large[index] = view
    await endpoint.send_vectored(head + small, _HEAD_TAG)
    # All at once, so that a hundred frames wait for one round trip and not for a hundred.
    await asyncio.gather(*(endpoint.send(view, index) for index, view in large.items()))


async def recv_frames(endpoint: aioucx.Endpoint) -> list[Frame]:
    """Receive one message's frames, all writable. Each buffer can be freed without the others.

    Raises:
        DecodeError: The peer is not this backend, or is another version of it.
    """
    entries, small = _parse_head(memoryview((await endpoint.recv(_HEAD_TAG)).data))
    frames: dict[int, Frame] = {}
    buffers: list[dict[int, int]] = []  # for each large buffer, its shards' sizes by index
    for index, (kind, size) in enumerate(entries):
        if kind == _Kind.SMALL:
            frames[index], small = bytearray(small[:size]), small[size:]
        elif kind == _Kind.NEXT_SHARD and buffers:
            buffers[-1][index] = size
        else:
            buffers.append({index: size})
    receives = []
    for shards in buffers:
        buffer = host_array(sum(shards.values()))
        for (index, size), end in zip(shards.items(), accumulate(shards.values()), strict=True):
            frames[index] = shard = buffer[end - size : end]
            receives.append((shard, index))
    await asyncio.gather(*(endpoint.recv_into(shard, index) for shard, index in receives))
    return [frames[index] for index in range(len(entries))]


def _parse_head(head: memoryview) -> tuple[list[tuple[int, int]], memoryview]:
    """Split a head into each frame's kind and size, and the small frames' bytes."""
    if len(head) >= _PREFIX.size:
        version, count = _PREFIX.unpack_from(head)
        end = _PREFIX.size + count * _ENTRY.size
        if version == _VERSION and end <= len(head):
            entries = list(_ENTRY.iter_unpack(head[_PREFIX.size : end]))
            if sum(size for kind, size in entries if kind == _Kind.SMALL) == len(head) - end:
                return entries, head[end:]
    raise aioucx.DecodeError(f"the peer does not speak version {_VERSION} of aioucx's Dask format")
