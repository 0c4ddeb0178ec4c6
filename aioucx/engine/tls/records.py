"""Seals frames into TLS records as they leave, and opens those that arrive."""

from collections.abc import Callable
from functools import cache
from ssl import MemoryBIO, SSLError, SSLObject, SSLWantReadError
from typing import Any, cast

from aioucx.config.credentials import describe
from aioucx.counters import Counters
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.reader import FrameReader
from aioucx.wire.datagrams import MAX_SIZE, Buffer
from aioucx.wire.frames import BrokenStreamError

RECORD_SIZE = 16 * 1024  # the most plaintext in one record (RFC 8446, 5.1)
RECORD_OVERHEAD = 22  # its header, content type and authentication tag
SEAL_SIZE = 4 * RECORD_SIZE  # bytes sealed at a time, as a memory BIO never shrinks
PLAINTEXT_SIZE = MAX_SIZE + 2 * RECORD_SIZE  # for one read, the record that it ends, and one more
_PLAINTEXT_END = PLAINTEXT_SIZE - RECORD_SIZE  # past which another record may not fit
_HEAP_HINT = 4 * 1024 * 1024  # bytes: about as many as are in flight on a fast path


class SealedOutbox(Outbox):
    """Seals only what the transport takes, so frames keep their priorities until they leave.

    Each pull gives whole records, so an offset that is acknowledged can be read by the peer, and
    the transport's copy serves for any repair. Offsets count plaintext, as a flush learns its
    offset before the records up to there are made.
    """

    __slots__ = ("_take", "_unsent", "_write")

    def __init__(self, wake: Callable[[], None], counters: Counters) -> None:
        Outbox.__init__(self, wake, counters)
        self._write: Callable[[Buffer], int] | None = None  # plaintext
        self._take: Callable[[], bytes] | None = None  # its records
        self.overhead = RECORD_OVERHEAD * (MAX_SIZE // RECORD_SIZE + 1)
        self._unsent = b""  # the end of the handshake

    def follow(self, flights: Outbox, tls: SSLObject, outgoing: MemoryBIO) -> None:
        """Go on with the stream that the handshake has begun."""
        self.pulled, self.acked = flights.pulled, flights.acked
        while flights.backlog:
            self._unsent += b"".join(flights.pull(flights.backlog))
        self.backlog += len(self._unsent)
        self._write, self._take = tls.write, outgoing.read
        _keep_freed_memory()
        self.wake()

    def pull_lone(self) -> bytearray | None:
        messages = Outbox.pull_lone(self)
        return None if messages is None else bytearray(self._seal(messages))

    def pull(self, limit: int) -> list[Buffer]:
        records: list[Buffer] = []
        if self._unsent:
            part, self._unsent = self._unsent[:limit], self._unsent[limit:]
            records.append(part)
            self.pulled += len(part)
            self.backlog -= len(part)
            limit -= len(part)
        room = limit - RECORD_OVERHEAD * -(-limit // (RECORD_SIZE + RECORD_OVERHEAD))
        if room > 0 and self._seal_all(Outbox.pull(self, room), records) > limit:
            raise BrokenStreamError("OpenSSL is set up to pad its records, which is not supported")
        return records

    def clear(self) -> None:
        Outbox.clear(self)
        self._unsent, self._write, self._take = b"", None, None

    def _seal_all(self, parts: list[Buffer], records: list[Buffer]) -> int:
        """Fill each record but the last, and return their size. Large parts are not copied."""
        if len(parts) == 1 and len(parts[0]) <= SEAL_SIZE:
            records.append(self._seal(parts[0]))
            return len(records[-1])
        first, joined = len(records), bytearray()
        for part in parts:
            size = len(part)
            if len(joined) + size < RECORD_SIZE:
                joined += part
                continue
            view, at = memoryview(part), 0
            if joined:
                at = RECORD_SIZE - len(joined)
                joined += view[:at]
                records.append(self._seal(joined))
            whole = size - (size - at) % RECORD_SIZE
            while at < whole:
                stop = at + SEAL_SIZE if at + SEAL_SIZE < whole else whole
                records.append(self._seal(view[at:stop]))
                at = stop
            joined = bytearray(view[whole:])
        if joined:
            records.append(self._seal(joined))
        return sum(map(len, records[first:]))

    def _seal(self, plaintext: Buffer) -> bytes:
        assert self._write is not None and self._take is not None
        try:
            self._write(plaintext)
            return self._take()
        except (SSLError, MemoryError) as error:
            raise BrokenStreamError(f"a TLS record cannot be made: {describe(error)}") from None


class RecordReader:
    """Gives a `FrameReader` the content of each record, once that has proved genuine."""

    __slots__ = ("_frames", "_incoming", "_plaintext", "_read", "_view", "_write")

    def __init__(
        self, tls: SSLObject, incoming: MemoryBIO, frames: FrameReader, plaintext: bytearray
    ) -> None:
        self._read: Callable[..., int] = cast(Any, tls.read)  # a count, given a buffer
        self._write = incoming.write
        self._incoming = incoming
        self._frames = frames
        self._plaintext = plaintext  # the worker's, and only ever lent
        self._view = memoryview(plaintext)

    def feed(self, data: bytearray, start: int, end: int) -> None:
        incoming, read, view, size = self._incoming, self._read, self._view, 0
        try:
            self._write(memoryview(data)[start:end])
            while incoming.pending:  # which spares a whole record the cost of an exception
                if size > _PLAINTEXT_END:
                    self._frames.feed(self._plaintext, 0, size)
                    size = 0
                count = read(RECORD_SIZE, view[size:] if size else view)
                if not count:
                    raise BrokenStreamError("it ended TLS in the middle of the stream")
                size += count
        except SSLWantReadError:
            pass
        except SSLError as error:
            raise BrokenStreamError(
                f"a TLS record is damaged or forged: {describe(error)}"
            ) from None
        if size:
            self._frames.feed(self._plaintext, 0, size)


@cache
def _keep_freed_memory() -> None:
    """An ACK frees many records at once, and the next ones should not fault their pages in anew.

    glibc gives the top of its heap back to the kernel once 128 KiB of it are free, or twice the
    largest block that it has seen freed (see M_MMAP_THRESHOLD in mallopt(3)). So show it one.
    """
    bytes(_HEAP_HINT)
