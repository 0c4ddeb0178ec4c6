"""Trains: runs of DATA datagrams that pass the kernel as one buffer, with no Python per segment.

The headers of a train differ only in their index byte, and the last segment's also in its length
and flags. So one `join` interleaves them with the payload, and one `unpack` checks them all.
Where `trains.pyx` is compiled it takes this module's place, with the same interface.
"""

import struct
from functools import lru_cache

from aioucx.wire.datagrams import BASE_SIZE, DATA, HEADER_SIZE, KIND_MASK, MAX_SIZE, Buffer

MAX_SEGMENTS = 64  # Linux's limit for one GSO call
_INDEXES = bytes(range(256))
_START = struct.Struct("<xHB")  # a header up to its length and kind; the rest is common to all
_CACHED_STRIDES = 16


def longest(stride: int) -> int:
    """How many segments of this size one train can hold."""
    return min(MAX_SEGMENTS, MAX_SIZE // stride)


class TrainWriter:
    """Cuts a payload into a train."""

    def __init__(self) -> None:
        self._staging = memoryview(bytearray(MAX_SIZE))
        self._segments = lru_cache(_CACHED_STRIDES)(self._cut)

    def _cut(self, step: int) -> list[Buffer]:
        # The empty first item makes `join` start with a header.
        return [b"", *(self._staging[at : at + step] for at in range(0, MAX_SIZE, step))]

    def write(self, header: bytes, stride: int, parts: list[Buffer], last_kind: int) -> bytearray:
        """The train for `parts`, given the header of its first segment."""
        staging, size = self._staging, 0
        for part in parts:
            start, size = size, size + len(part)
            staging[start:size] = part
        step = stride - HEADER_SIZE
        count = -(-size // step)
        last = staging[(count - 1) * step : size]
        train = bytearray(header).join([*self._segments(step)[:count], last])
        _START.pack_into(train, (count - 1) * stride, HEADER_SIZE + len(last), last_kind)
        train[::stride] = _INDEXES[:count]
        return train


class TrainReader:
    """Recognises a train at the start of a receive buffer."""

    def __init__(self) -> None:
        self._segments = lru_cache(_CACHED_STRIDES)(self._cut)
        self._switch_to(bytearray())

    def _switch_to(self, buffer: bytearray) -> None:
        self._buffer, self._view = buffer, memoryview(buffer)
        self._segments.cache_clear()

    def _cut(self, stride: int) -> list[memoryview]:
        starts = range(0, len(self._view), stride)
        return [self._view[at + HEADER_SIZE : at + stride] for at in starts]

    def read(self, buffer: bytearray, size: int, stride: int) -> tuple[int, bytearray] | None:
        """The last segment's kind and the whole payload, unless these datagrams are no train."""
        if buffer is not self._buffer:
            self._switch_to(buffer)
        if not BASE_SIZE <= stride < size <= len(buffer):
            return None
        count = -(-size // stride)
        last = (count - 1) * stride
        if size - last <= HEADER_SIZE:
            return None
        headers = _headers(stride, count - 1).unpack_from(buffer)
        length, kind = _START.unpack_from(buffer, last)
        if (
            headers.count(headers[0]) != count - 1
            or buffer[:size:stride] != _INDEXES[buffer[0] : buffer[0] + count]
            or length != size - last
            or kind & KIND_MASK != DATA
            or buffer[last + _START.size : last + HEADER_SIZE] != buffer[_START.size : HEADER_SIZE]
        ):
            return None
        tail = self._view[last + HEADER_SIZE : size]
        return kind, bytearray().join([*self._segments(stride)[: count - 1], tail])


@lru_cache(256)
def _headers(stride: int, count: int) -> struct.Struct:
    """Picks the headers, less their index bytes, out of `count` full segments."""
    return struct.Struct(f"x{HEADER_SIZE - 1}s{stride - HEADER_SIZE}x" * count)
