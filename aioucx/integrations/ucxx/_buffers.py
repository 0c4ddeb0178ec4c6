"""Which buffers ucxx takes, and how several travel as one message."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aioucx.integrations.ucxx.exceptions import (
    UCXError,
    UCXMessageTruncatedError,
    UCXUnsupportedError,
)

ByteArray = NDArray[np.uint8]

_SIZE = struct.Struct("<Q")
_ALIGNMENT = 16  # bytes; so that a received frame can be viewed as any NumPy type


def readable(buffer: Any) -> memoryview:
    """The bytes of `buffer` in the order in which they lie in memory."""
    if hasattr(buffer, "__cuda_array_interface__"):
        raise UCXUnsupportedError(
            f"this {type(buffer).__name__} is in GPU memory, and aioucx moves host memory only: "
            "copy it to the host first"
        )
    view = memoryview(buffer)
    if view.format == "O":
        raise TypeError("an array of Python objects holds pointers, which mean nothing to a peer")
    if view.c_contiguous:
        return view
    if view.f_contiguous:
        return np.asarray(buffer).T.data
    raise ValueError("the buffer is not contiguous: use numpy.ascontiguousarray")


def writable(buffer: Any) -> memoryview:
    """As `readable`, for a buffer to receive into."""
    view = readable(buffer)
    if view.readonly:
        raise ValueError(f"cannot receive into a read-only {type(buffer).__name__}")
    return view


def copy_into(buffer: Any, data: bytearray | memoryview) -> None:
    """Fill the start of `buffer`, whatever its type and shape."""
    target = np.frombuffer(writable(buffer), np.uint8)
    if len(data) > len(target):
        raise UCXMessageTruncatedError(f"{len(data)} bytes do not fit in {len(target)}")
    target[: len(data)] = np.frombuffer(data, np.uint8)


def pack_frames(buffers: Sequence[Any]) -> list[bytes | memoryview]:
    """The parts of one message: the count of frames, their sizes, and each frame, aligned."""
    if not isinstance(buffers, list | tuple):
        raise ValueError(f"buffers must be a list or tuple, not {type(buffers).__name__}")
    frames = [readable(buffer) for buffer in buffers]
    header = b"".join(map(_SIZE.pack, [len(frames), *(frame.nbytes for frame in frames)]))
    parts: list[bytes | memoryview] = [header]
    end = len(header)
    for frame in frames:
        gap = -end % _ALIGNMENT
        parts += bytes(gap), frame
        end += gap + frame.nbytes
    return parts


def unpack_frames(message: bytearray | memoryview) -> list[ByteArray]:
    """The frames of a message from `pack_frames`, as views of it."""
    data = np.frombuffer(message, np.uint8)
    count = int.from_bytes(message[: _SIZE.size], "little")
    end = _SIZE.size * (1 + count)
    frames = []
    if end <= len(data):
        for (size,) in _SIZE.iter_unpack(message[_SIZE.size : end]):
            start = end + -end % _ALIGNMENT
            end = start + size
            frames.append(data[start:end])
    if end != len(data):
        raise UCXError(f"recv_multi matched a message of {len(data)} bytes not from send_multi")
    return frames
