"""Frames: what the ordered stream carries. A frame may span datagrams, and share them."""

import struct
from collections.abc import Iterable
from typing import Any

from aioucx.wire.datagrams import Buffer

FRAME = struct.Struct("<IIQ")
"""A code (kind, channel and flags), the length of the body, and a word that depends on the kind."""
FRAME_SIZE = FRAME.size
MAX_BODY = 256 * 1024
"""The longest body of any frame but a chunk. Larger messages travel as chunks, whose bookkeeping
pays only from about this size."""
ALL_BITS = 2**64 - 1

KIND_MASK = 0xFF
# Messages. The word is the tag.
EAGER = 1  # the body is the message
RTS = 2  # announces a message whose bytes follow as chunks; the body is ANNOUNCEMENT
# Transfers. The word is the transfer's id.
RTR = 3
DECLINE = 4  # the message is consumed or withdrawn, and its bytes are not wanted
WITHDRAW = 5
# Chunks, whose bodies go straight to their place. The word is the transfer's id.
CHUNK = 6
PUT_CHUNK = 7
GET_CHUNK = 8
# Credit. The word is a number of bytes.
GRANT = 9
RECALL = 10  # keep this much, and return the rest
RETURN = 11
# The "window" and "none" policies.
TAKEN = 12  # the oldest message frame that was not yet answered is accepted
RNR_NAK = 13  # it is refused, and so is every later one until RESUME
RESUME = 14
PURE_GRANT = 15
# Remote memory access. The word is the operation's id.
RMA_REQUEST = 16
RMA_REPLY = 17
# Closing. The body is empty if the end is clean, and else says what went wrong.
STOP = 18  # no more receives
END = 19  # no more frames
# A transfer again.
HOLD = 20  # takes an RTR back: send no more chunks until the next RTR, or DECLINE
# Ending one direction.
EOF = 21  # no more messages
SHUTDOWN = 22  # asks for an EOF
# A transfer again.
COMMIT = 23  # the send of this announced message has returned, so losing it is an error
# Credit again.
BLOCKED = 24  # a message of this cost was not sent, for lack of credit

CHANNEL_MASK = 0xFF00
TAG_CHANNEL = 0x0000
STREAM_CHANNEL = 0x0100
AM_CHANNEL = 0x0200
AM_DATA_CHANNEL = 0x0300  # the data of an active message that goes by rendezvous
CHANNELS = (TAG_CHANNEL, STREAM_CHANNEL, AM_CHANNEL, AM_DATA_CHANNEL)

PUSHED = 0x01_0000  # RTS: an eager message whose room is paid, so its chunks follow unasked
DEFERRED = 0x02_0000  # RTS: an eager message without room, to be pulled when there is some
SLOT = 0x04_0000  # RTS: paid with an announcement slot. RTR, DECLINE: here is that slot back
SOFT_REQUEST = 0x08_0000
HARD_REQUEST = 0x10_0000
CARRIES_GRANT = 0x20_0000
SPARE_SLOT = 0x40_0000  # with SLOT: it is the channel's own

ANNOUNCEMENT = struct.Struct("<QQ")
"""The transfer's id, and the message's size."""

KEY_SIZE = 16
RMA_OPERATIONS = ("put", "get", "add", "and", "or", "xor", "swap", "cswap")
REQUEST = struct.Struct(f"<B{KEY_SIZE}sQQQQ")
"""Index of the operation, key, offset, size, operand, and the value that `cswap` compares with."""
REPLY = struct.Struct("<BQ")
"""A status, and the old value of an atomic or the size of a region that was too small."""
OK, UNKNOWN_KEY, OUT_OF_BOUNDS, NO_RIGHT = range(4)

AM_PREFIX = struct.Struct("<HQ")
"""Starts an active message: its header's size, and the tag of its data, or 0 if that follows."""


class BrokenStreamError(Exception):
    """A stream cannot be followed or continued, so its connection has to end."""


def copy_of(parts: Iterable[Buffer]) -> bytes:
    """A message's bytes in memory of our own. Lacking that ends only the one connection."""
    try:
        return b"".join(parts)  # which copies nothing, given one `bytes`
    except MemoryError:
        raise BrokenStreamError("there is no memory for a copy of a message") from None


def unpack_body(layout: struct.Struct, body: bytearray) -> tuple[Any, ...]:
    """The fields of a body that has a fixed layout."""
    if len(body) != layout.size:
        raise BrokenStreamError(f"a frame's body has {len(body)} bytes, not {layout.size}")
    return layout.unpack(body)
