"""What the workers of a shared port send each other, through that port, and how they sort reads."""

import hmac
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack

from aioucx.net.steering import KIND_AT, NO_TAG, tag_of
from aioucx.wire import datagrams
from aioucx.wire.datagrams import HEADER, HEADER_SIZE, MAX_SIZE

NOTE = 0x10  # in the place of a datagram's kind: flags with no kind, which is malformed from a peer


class Note(NamedTuple):
    """Datagrams that came to the wrong worker, or errors that may have.

    Attributes:
        tag: Whom it is for.
        version: That of the table when it was sent.
        hops: How often it has been sent on.
        errors: The fields of each `QueuedError`.
    """

    tag: int
    version: int
    hops: int = 0
    data: bytes = b""
    address: tuple[Any, ...] = ()
    source: Any = ()
    errors: tuple[tuple[Any, ...], ...] = ()

    def pack(self, secret: bytes) -> bytes:
        """Data that leaves no room for the rest is lost, and the note still tests the steering."""
        if len(body := secret + msgpack.packb(self)) > MAX_SIZE - HEADER_SIZE:
            return self._replace(data=b"").pack(secret)
        return datagrams.pack(NOTE, 0, self.tag, body=body)


def unpack(data: bytearray, secret: bytes) -> Note | None:
    """Only what has the secret is a note. That never leaves this host."""
    start = HEADER_SIZE + len(secret)
    if data[KIND_AT] != NOTE or not hmac.compare_digest(data[HEADER_SIZE:start], secret):
        return None
    return Note(*msgpack.unpackb(data[start:], use_list=False))


class Piece(NamedTuple):
    """One datagram of a read.

    Attributes:
        is_request: A client asks to be let in.
        is_notice: It is an UNKNOWN, whose id is the peer's, and says nothing of whom it is for.
    """

    data: bytearray
    tag: int = NO_TAG
    is_request: bool = False
    is_notice: bool = False


def split(data: bytearray) -> Iterator[Piece]:
    """A client joins the datagrams of its connections, and so may GRO. A malformed end is last."""
    at = 0
    while len(data) - at >= HEADER_SIZE:
        _, length, kind, *_ = HEADER.unpack_from(data, at)
        if not HEADER_SIZE <= length <= len(data) - at:
            break
        datagram = data[at : at + length]
        if kind & datagrams.KIND_MASK == datagrams.UNKNOWN:
            yield Piece(datagram, is_notice=True)
        else:
            yield Piece(datagram, tag_of(datagram), kind in (datagrams.HELLO, datagrams.CONFIRM))
        at += length
    if at < len(data):
        yield Piece(data[at:])
