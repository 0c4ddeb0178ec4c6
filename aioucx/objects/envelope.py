"""The layout of a value that is more than plain msgpack.

A header is followed by the value in msgpack, the *document*, and then by the bytes of its arrays
in order, each aligned.
"""

import struct

MARK = b"\xc1"
"""How an envelope begins. It is the one byte that begins no msgpack value."""
VERSION = 1

# `msgpack.ExtType` refuses negative codes, so no extension of a user's is taken for one of these.
ARRAY = -128
STANDARD_TYPE = -127
REGISTERED_TYPE = -126

_HEADER = struct.Struct("<cB6xQ")  # the mark, the version, and the size of the document
_ALIGNMENT = 16  # bytes: the most that a dtype needs, and what `malloc` gives a bytearray
_LEAST_LENT = 1 << 14  # bytes: copying a smaller array costs less than a part of its own


def wrap(document: bytes, contents: list[memoryview]) -> list[bytes | memoryview]:
    """The parts of an envelope. Large contents are among them, and are not copied."""
    parts: list[bytes | memoryview] = []
    copied: list[bytes | memoryview] = [_HEADER.pack(MARK, VERSION, len(document)), document]
    size = _HEADER.size + len(document)
    for content in contents:
        padding = -size % _ALIGNMENT
        size += padding + len(content)
        copied.append(bytes(padding))
        if len(content) < _LEAST_LENT:
            copied.append(content)
        else:
            parts += b"".join(copied), content
            copied.clear()
    parts.append(b"".join(copied))
    return [part for part in parts if part]


class Envelope:
    """One that has arrived. Whatever is amiss in it raises `ValueError`."""

    def __init__(self, data: bytearray) -> None:
        if len(data) < _HEADER.size:
            raise ValueError("an envelope is cut short")
        _, version, document_size = _HEADER.unpack_from(data)
        if version != VERSION:
            raise ValueError(f"an envelope has version {version}, and this aioucx reads {VERSION}")
        self._view = memoryview(data)
        self._end = _HEADER.size + document_size
        self.document = self._view[_HEADER.size : self._end]

    def take_content(self, size: int) -> memoryview:
        start = self._end + -self._end % _ALIGNMENT
        self._end = start + size
        if self._end > len(self._view):
            raise ValueError(f"an array needs more than the {len(self._view)} bytes that came")
        return self._view[start : self._end]

    def check_used_up(self) -> None:
        if self._end != len(self._view):
            raise ValueError(f"an envelope describes {self._end} bytes, and {len(self._view)} came")
