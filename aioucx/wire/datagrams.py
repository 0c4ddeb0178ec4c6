"""The header that starts every datagram, and the kinds of datagram."""

import struct

Buffer = bytes | bytearray | memoryview

HEADER = struct.Struct("<BHBIQIII")
"""Index in its train, length, kind and flags, generation, connection id, PSN, ACK, socket room."""
HEADER_SIZE = HEADER.size
MAX_SIZE = 65_507  # the largest UDP payload over IPv4, and the most that one GSO call takes
BASE_SIZE = 1200  # what every path is trusted to carry (RFC 8899)
WRAP = 0xFFFF_FFFF  # PSNs and generations wrap at 32 bits
HALF_WRAP = 0x8000_0000  # a distance of this much or more points into the past

DATA = 1  # bytes of the stream, under the PSN `psn + index`
PIECE = 2  # part of a DATA datagram that no longer fits the path
ACK = 3  # the PSN field echoes a PING, or is 0; the body is the selective ACK bitmap
PING = 4  # asks for an ACK; the PSN field is a serial number
RELEASE = 5  # gives up socket room; the PSN field is the sender's next
RESET = 6
RESET_ACK = 7
ABORT = 8
UNKNOWN = 9  # a notice that names an epoch which its sender does not have
HELLO = 10
CHALLENGE = 11
CONFIRM = 12
ACCEPT = 13
REJECT = 14
PATH_CHALLENGE = 15  # asks, in any epoch, for a PATH_RESPONSE with the same PSN field
PATH_RESPONSE = 0x10 | PATH_CHALLENGE
KIND_MASK = 0x0F

ACK_NOW = 0x10
WANT_LEASE = 0x20  # the sender is short of socket room
CONTENDED = 0x40  # on an ACK: others wait for socket room, so release what is idle
ACK_LATER = 0x80  # on DATA: an answer is likely, so the ACK may wait longer to ride on that

PIECE_HEADER = struct.Struct("<BB")
"""Which piece, and of how many."""
PIECE_SIZE = BASE_SIZE - HEADER_SIZE - PIECE_HEADER.size


class MalformedError(Exception):
    """A datagram makes no sense. It is counted and dropped."""


def pack(
    kind: int,
    generation: int,
    connection_id: int,
    psn: int = 0,
    ack: int = 0,
    room: int = 0,
    body: Buffer = b"",
) -> bytes:
    """One whole datagram."""
    length = HEADER_SIZE + len(body)
    return HEADER.pack(0, length, kind, generation, connection_id, psn, ack, room) + body
