"""Reads and writes the headers of datagrams and frames.

Where `codec.pyx` is compiled it takes this module's place, with the same interface.
"""

from aioucx.wire.datagrams import HEADER
from aioucx.wire.frames import EAGER, FRAME, FRAME_SIZE, TAG_CHANNEL

COMPILED: bool = False
"""Whether aioucx runs with its extension modules, and not as plain Python."""

unpack_header = HEADER.unpack_from
"""`(buffer, at)` gives `(index, length, kind, generation, connection_id, psn, ack, room)`."""
pack_header = HEADER.pack
unpack_frame = FRAME.unpack_from
"""`(buffer, at)` gives `(code, length, word)`."""
pack_frame = FRAME.pack


def unpack_messages(
    data: bytearray, at: int, end: int, base: int
) -> list[tuple[int, bytearray, int]]:
    """The plain tagged messages that follow one another from `at`, and are whole by `end`.

    Each is its tag, a copy of its body, and `base` plus the place where it ends.
    """
    messages, plain = [], EAGER | TAG_CHANNEL
    while (start := at + FRAME_SIZE) <= end:
        code, length, tag = unpack_frame(data, at)
        if code != plain or (at := start + length) > end:
            break
        messages.append((tag, data[start:at], base + at))
    return messages
