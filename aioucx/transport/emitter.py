"""Turns what one epoch has to say into datagrams. Each carries the latest ACK and socket room."""

from aioucx.transport.inflow import Inflow
from aioucx.transport.link import Link, Route
from aioucx.wire import datagrams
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


class Emitter:
    """Addresses datagrams to one peer and epoch."""

    __slots__ = ("_address", "_generation", "_inflow", "_link", "_peer_id", "_source", "_trains")

    def __init__(
        self,
        link: Link,
        route: Route,
        trains: TrainWriter,
        peer_id: int,
        generation: int,
        inflow: Inflow,
    ) -> None:
        self._link = link
        self._address = route.address
        self._source = route.source
        self._trains = trains
        self._peer_id = peer_id
        self._generation = generation
        self._inflow = inflow

    def send_data(self, flags: int, psn: int, parts: list[Buffer], size: int, step: int) -> None:
        """Send `size` bytes, as one datagram or as a train with `step` of them in each."""
        inflow = self._inflow
        length = HEADER_SIZE + (size if size < step else step)
        header = HEADER.pack(
            0,
            length,
            DATA if size > step else DATA | flags,  # without GRO, each segment would get an ACK
            self._generation,
            self._peer_id,
            psn & WRAP,
            inflow.piggyback(),
            inflow.lease.room,
        )
        if size > step:
            train = self._trains.write(header, length, parts, DATA | flags)
            self._link.send_train(train, length, self._address, self._source)
        elif size < 4096 and len(parts) == 1:  # copying so little is cheaper than an iovec
            self._link.send(header + parts[0], self._address, self._source)
        else:
            self._link.send_parts([header, *parts], self._address, self._source)

    def send_small(self, psn: int, payload: bytearray) -> None:
        """`send_data` with nothing to decide."""
        inflow = self._inflow
        header = HEADER.pack(
            0,
            HEADER_SIZE + len(payload),
            DATA,
            self._generation,
            self._peer_id,
            psn & WRAP,
            inflow.piggyback(),
            inflow.lease.room,
        )
        self._link.send(header + payload, self._address, self._source)

    def send_pieces(self, psn: int, payload: Buffer) -> int:
        """Send a datagram's payload in pieces that fit any path, and return how many."""
        starts = range(0, len(payload), PIECE_SIZE)
        for index, start in enumerate(starts):
            body = PIECE_HEADER.pack(index, len(starts)) + payload[start : start + PIECE_SIZE]
            self.send(PIECE | ACK_NOW, psn, body)
        return len(starts)

    def send_ack(self, flags: int = 0) -> None:
        ping, contended, bitmap = self._inflow.poll_ack()
        self.send(ACK | flags | (CONTENDED if contended else 0), ping, bitmap)

    def send(self, kind: int, psn: int = 0, body: Buffer = b"") -> None:
        ack, room = self._inflow.expected, self._inflow.lease.room
        datagram = datagrams.pack(
            kind, self._generation, self._peer_id, psn & WRAP, ack, room, body
        )
        self._link.send(datagram, self._address, self._source)
