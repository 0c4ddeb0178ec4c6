"""Turns what one epoch has to say into datagrams. Each carries the latest ACK and lease."""

from aioucx.transport.bundler import Bundler
from aioucx.transport.link import Link, Route
from aioucx.transport.path import Path
from aioucx.transport.receive_stream import ReceiveStream
from aioucx.wire import codec, sacks, trains
from aioucx.wire.datagrams import (
    ACK,
    ACK_NOW,
    BASE_SIZE,
    CONTENDED,
    DATA,
    HEADER_SIZE,
    KIND_MASK,
    PIECE,
    PIECE_HEADER,
    PIECE_SIZE,
    WRAP,
    Buffer,
)
from aioucx.wire.trains import TrainWriter

_GOLDEN_RATIO = 0.618  # its multiples spread most evenly


class Emitter:
    """Addresses datagrams to one peer and epoch."""

    __slots__ = (
        "_address",
        "_bundler",
        "_generation",
        "_path",
        "_peer_id",
        "_source",
        "_writer",
        "link",
        "receive_stream",
    )

    def __init__(
        self,
        link: Link,
        bundler: Bundler,
        path: Path,
        writer: TrainWriter,
        peer_id: int,
        generation: int,
        receive_stream: ReceiveStream,
    ) -> None:
        self.link = link
        self._bundler = bundler
        self._path = path
        self._address = path.route.address
        self._source = path.route.source
        self._writer = writer
        self._peer_id = peer_id
        self._generation = generation
        self.receive_stream = receive_stream

    def reroute(self, route: Route) -> None:
        self._address, self._source = route.address, route.source

    def send_data(self, flags: int, psn: int, parts: list[Buffer], size: int, step: int) -> None:
        """Send `size` bytes with `step` in each datagram, in as few calls as the kernel allows.

        Only the last datagram has the flags: without GRO, each would draw an ACK.
        """
        if size <= step and size <= BASE_SIZE - HEADER_SIZE:
            self.send(DATA | flags, psn, parts[0] if len(parts) == 1 else b"".join(parts))
            return
        if self._bundler.held:
            self._bundler.flush(self._address)
        most = trains.longest(HEADER_SIZE + step)
        if size > most * step:
            *fulls, parts = _cut(parts, most * step)
            if most == 1:
                self._send_each(psn, fulls, step)
            else:
                for index, full in enumerate(fulls):
                    self._send_train(0, psn + index * most, full, most * step, step)
            psn += len(fulls) * most
            size -= len(fulls) * most * step
        self._send_train(flags, psn, parts, size, step)

    def send_pieces(self, psn: int, payload: Buffer, tries: int) -> int:
        """Send a datagram's payload in pieces that fit any path, and return how many."""
        starts = range(0, len(payload), PIECE_SIZE)
        # A short queue drops the same tail of every burst, so each try starts somewhere else.
        first = int(tries * _GOLDEN_RATIO * len(starts)) % len(starts)
        for index in (*range(first, len(starts)), *range(first)):
            start = starts[index]
            body = PIECE_HEADER.pack(index, len(starts)) + payload[start : start + PIECE_SIZE]
            self.send(PIECE | ACK_NOW, psn, body)
        return len(starts)

    def send_ack(self, flags: int = 0) -> None:
        ping, contended, arrived = self.receive_stream.poll_ack()
        kind, body = ACK | (CONTENDED if contended else 0), b""
        if arrived:
            *earlier, body = sacks.pack(arrived)
            for each in earlier:
                self.send(kind, 0, each)
        self.send(kind | flags, ping, body)

    def send(self, kind: int, psn: int = 0, body: Buffer = b"") -> None:
        """Send a datagram that fits any path, in a bundle if others are on their way there."""
        incoming, bundler, length = self.receive_stream, self._bundler, HEADER_SIZE + len(body)
        ack = incoming.piggyback() if kind & KIND_MASK == DATA else incoming.expected
        header = codec.pack_header(
            0, length, kind, self._generation, self._peer_id, psn & WRAP, ack, incoming.lease.offer
        )
        if bundler.open:
            lossy = bundler.now < self._path.neighbour.calm_at  # perhaps for the size of bundles
            limit = BASE_SIZE if lossy else self._path.max_bundle
            bundler.add(header + body, self._address, self._source, limit)
        else:
            self.link.send(header + body, self._address, self._source)

    def _send_each(self, psn: int, payloads: list[list[Buffer]], size: int) -> None:
        """Send datagrams that are too large for a train. They too can count by their index."""
        header = bytearray(self._header(DATA, psn, size))
        for index, parts in enumerate(payloads):
            header[0] = index
            self.link.send_parts([header, *parts], self._address, self._source)

    def _send_train(self, flags: int, psn: int, parts: list[Buffer], size: int, step: int) -> None:
        if size > step:
            header = self._header(DATA, psn, step)
            train = self._writer.write(header, HEADER_SIZE + step, parts, DATA | flags)
            self.link.send_train(train, HEADER_SIZE + step, self._address, self._source)
        else:
            header = self._header(DATA | flags, psn, size)
            self.link.send_parts([header, *parts], self._address, self._source)

    def _header(self, kind: int, psn: int, size: int) -> bytes:
        ack, lease = self.receive_stream.piggyback(), self.receive_stream.lease.offer
        return codec.pack_header(
            0, HEADER_SIZE + size, kind, self._generation, self._peer_id, psn & WRAP, ack, lease
        )


def _cut(parts: list[Buffer], size: int) -> list[list[Buffer]]:
    """Regroup buffers so that each group but the last has `size` bytes."""
    groups: list[list[Buffer]] = [group := []]
    free = size
    for part in parts:
        view, start, end = memoryview(part), 0, len(part)
        while end - start > free:
            group.append(view[start : start + free])
            groups.append(group := [])
            start, free = start + free, size
        group.append(view[start:])
        free -= end - start
    return groups
