"""The network in virtual time, under `simulate` and under the tests of the engine."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Generic, NamedTuple, TypeVar

from aioucx.testing.faults import Faults, Link
from aioucx.transport.leases import charge
from aioucx.transport.link import Address
from aioucx.wire.datagrams import HEADER, KIND_MASK, MAX_SIZE
from aioucx.wire.trains import MAX_SEGMENTS

OVERHEAD = 28  # bytes of IPv4 and UDP headers

End = TypeVar("End")


class Header(NamedTuple):
    segment: int
    length: int
    kind_and_flags: int
    generation: int
    connection_id: int
    psn: int
    ack: int
    room: int


class Packet(NamedTuple):
    """A datagram on a simulated network.

    Attributes:
        source: The address and port that it comes from.
        destination: The address and port that it goes to.
        data: Its payload.
        host: The host that sent it, which tells whose 127.0.0.1 is meant.
    """

    source: Address
    destination: Address
    data: bytes
    host: str = ""

    @property
    def header(self) -> Header:
        return Header(*HEADER.unpack_from(self.data))

    @property
    def kind(self) -> int:
        return self.header.kind_and_flags & KIND_MASK


class VirtualNetwork(ABC, Generic[End]):
    """The clock, and a `Link` for each direction between two ends, which are nodes or hosts.

    Attributes:
        links: By source and destination. Put one link under several keys to share it.
        tap: Sees each packet that is sent, and drops it by returning false.
    """

    def __init__(self, seed: int, faults: Faults) -> None:
        self.now = 1000.0  # like a monotonic clock, it does not start at zero
        self.random = Random(seed)
        self.faults = faults
        self.links: dict[tuple[End, End], Link] = {}
        self.tap: Callable[[Packet], bool] | None = None
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    @abstractmethod
    def deliver(self, *packets: Packet) -> None:
        """Make packets arrive now, be they new, replayed or made up."""

    def link(self, source: End, destination: End) -> Link:
        if (source, destination) not in self.links:
            self.links[source, destination] = Link(self.faults, self.random)
        return self.links[source, destination]

    def set_faults(self, faults: Faults) -> None:
        self.faults = faults
        for link in self.links.values():
            link.faults = faults

    def call_at(self, at: float, callback: Callable[[], object]) -> None:
        heappush(self._events, (at, next(self._order), callback))

    def run(self, seconds: float, until: Callable[[], object] = bool) -> bool:
        """Run for so long, unless the condition holds sooner. Return whether it did."""
        events, end = self._events, self.now + seconds
        while not until():
            if not events or events[0][0] > end:
                self.now = end
                return False
            at, _, callback = heappop(events)
            self.now = max(self.now, at)
            callback()
        return True

    def transmit(self, link: Link, packets: Iterable[Packet]) -> None:
        """Put packets on a link, which decides their fate."""
        arrivals: dict[float, list[Packet]] = {}
        for packet in packets:
            link.counts["received"] += 1
            if self.tap is not None and not self.tap(packet):
                link.counts["filtered"] += 1
                continue
            for at in link.transmit(len(packet.data), self.now):
                data = link.damage(packet.data)
                copy = packet if data is packet.data else packet._replace(data=data)
                arrivals.setdefault(at, []).append(copy)
        for at, together in arrivals.items():
            self.call_at(at, partial(self._arrive, link, together))

    def _arrive(self, link: Link, packets: list[Packet]) -> None:
        link.counts["forwarded"] += len(packets)
        self.deliver(*packets)


class ReceiveBuffer:
    """A socket's queue in the kernel: it drops what does not fit, and may join as GRO does."""

    def __init__(self, size: int, gro: bool) -> None:
        self.size = size
        self.used = self.drops = 0
        self.batches: deque[tuple[Address, list[bytes]]] = deque()
        self._gro = gro

    def add(self, source: Address, data: bytes) -> None:
        cost = charge(len(data))
        if self.used and self.used + cost > self.size:
            self.drops += 1
            return
        self.used += cost
        if self._gro and self.batches and self.batches[-1][0] == source:
            batch = self.batches[-1][1]
            stride = len(batch[0])
            if (
                len(data) <= stride == len(batch[-1])
                and len(batch) < MAX_SEGMENTS
                and len(batch) * stride + len(data) <= MAX_SIZE
            ):
                batch.append(data)
                return
        self.batches.append((source, [data]))

    def pop(self) -> tuple[Address, bytes]:
        source, batch = self.batches.popleft()
        self.used -= (len(batch) - 1) * charge(len(batch[0])) + charge(len(batch[-1]))
        return source, b"".join(batch)


def split_train(train: bytearray, stride: int) -> list[bytes]:
    """The datagrams that GSO makes."""
    assert len(train) <= min(MAX_SIZE, MAX_SEGMENTS * stride), "GSO would refuse this train"
    data = bytes(train)
    return [data[at : at + stride] for at in range(0, len(data), stride)]
