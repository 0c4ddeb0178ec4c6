"""The body of an ACK: a bitmap of the PSNs that have arrived beyond the first missing one.

Bit 0 of a bitmap stands for that missing PSN, so it is never set. A bitmap that is too long for one
datagram goes on in further ACKs, whose first byte has bit 0 set, and the slice's number above it.
"""

from aioucx.wire.datagrams import Buffer, MalformedError

SLICE_SIZE = 512  # bytes, so that an ACK is always a small datagram
SLICE_PSNS = 8 * SLICE_SIZE
MAX_OUTSTANDING = 8 * SLICE_PSNS  # PSNs beyond the last cumulative ACK


def first(count: int) -> int:
    """The bitmap of what a cumulative ACK of so many PSNs covers. No C integer holds it."""
    return (1 << count) - 1


def pack(arrived: int) -> list[bytes]:
    """The bodies of the ACKs for a bitmap, to be sent in this order. There is at least one."""
    bitmap = arrived.to_bytes(-(-arrived.bit_length() // 8), "little")
    bodies = [bitmap[:SLICE_SIZE]]
    for start in range(SLICE_SIZE, len(bitmap), SLICE_SIZE):
        marker = start // SLICE_SIZE << 1 | 1
        bodies.append(bytes([marker]) + bitmap[start : start + SLICE_SIZE])
    return bodies


def unpack(body: Buffer, outstanding: int) -> int:
    """The part of the bitmap that one body holds, for a sender with so many PSNs outstanding."""
    if body[0] & 1:
        start = (body[0] >> 1) * SLICE_PSNS
        if not 0 < start < outstanding:
            raise MalformedError("a selective ACK outside the window")
        arrived = int.from_bytes(body[1:], "little") << start
    else:
        arrived = int.from_bytes(body, "little")
    if arrived.bit_length() > outstanding:
        raise MalformedError("a selective ACK outside the window")
    return arrived
