"""Turns what one epoch has to say into datagrams. Each carries the latest ACK and lease."""

from aioucx.transport.inflow import Inflow
from aioucx.transport.link import Link, Route
from aioucx.wire import datagrams, sacks, trains
from aioucx.wire.datagrams import (
    ACK,
    ACK_NOW,
    CONTENDED,
    DATA,
    HEADER,
    HEADER_SIZE,
    PIECE,
    PIECE_HEADER,
    PIECE_SIZE,
    WRAP,
    Buffer,
)
from aioucx.wire.trains import TrainWriter

_GOLDEN_RATIO = 0.618  # its multiples spread most evenly
_pack = HEADER.pack


class Emitter:
    """Addresses datagrams to one peer and epoch."""

    __slots__ = ("_address", "_generation", "_inflow", "_peer_id", "_source", "_writer", "link")

    def __init__(
        self,
        link: Link,
        route: Route,
        writer: TrainWriter,
        peer_id: int,
        generation: int,
        inflow: Inflow,
    ) -> None:
        self.link = link
        self._address = route.address
        self._source = route.source
        self._writer = writer
        self._peer_id = peer_id
        self._generation = generation
        self._inflow = inflow

    def reroute(self, route: Route) -> None:
        self._address, self._source = route.address, route.source

    def send_data(self, flags: int, psn: int, parts: list[Buffer], size: int, step: int) -> None:
        """Send `size` bytes with `step` in each datagram, in as few calls as the kernel allows.

        Only the last datagram has the flags: without GRO, each would draw an ACK.
        """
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

    def send_small(self, psn: int, payload: bytearray) -> None:
        """`send_data` with nothing to decide, and `_header` spelt out: it sets the round trip."""
        inflow, length = self._inflow, HEADER_SIZE + len(payload)
        ack, lease = inflow.expected, inflow.lease.offer
        header = _pack(0, length, DATA, self._generation, self._peer_id, psn & WRAP, ack, lease)
        self.link.send(header + payload, self._address, self._source)
        inflow.piggyback()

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
        ping, contended, arrived = self._inflow.poll_ack()
        kind, body = ACK | (CONTENDED if contended else 0), b""
        if arrived:
            *earlier, body = sacks.pack(arrived)
            for each in earlier:
                self.send(kind, 0, each)
        self.send(kind | flags, ping, body)

    def send(self, kind: int, psn: int = 0, body: Buffer = b"") -> None:
        ack, lease = self._inflow.expected, self._inflow.lease.offer
        datagram = datagrams.pack(
            kind, self._generation, self._peer_id, psn & WRAP, ack, lease, body
        )
        self.link.send(datagram, self._address, self._source)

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
        ack, lease = self._inflow.piggyback(), self._inflow.lease.offer
        return _pack(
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
