"""A UDP relay that mistreats datagrams on purpose. It knows no protocol."""

import asyncio
import heapq
import itertools
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from random import Random
from typing import Any, Self

from aioucx.errors import ConfigError, ConnectError
from aioucx.net.udp import size_buffers
from aioucx.testing.faults import Faults, Link
from aioucx.units import MIB

_MAX_PORT = 65535
_MAX_DATAGRAM = 65535
_SOCKET_BUFFER = 4 * MIB  # so that the faults asked for are, as far as possible, the only ones
_READS_PER_ITERATION = 64
_TIMER_RESOLUTION = 0.001  # of both event loops; uvloop spins on a shorter wait
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}

_Address = tuple[Any, ...]


class Direction(StrEnum):
    """Which way a datagram travels."""

    TO_SERVER = "to_server"
    TO_CLIENT = "to_client"


@dataclass(frozen=True, slots=True)
class Datagram:
    """A datagram that reached the relay.

    Attributes:
        data: Its payload.
        direction: Which way it was going.
        client: The host and port of the client that it came from or was meant for.
    """

    data: bytes
    direction: Direction
    client: tuple[str, int]


@dataclass(frozen=True, kw_only=True, slots=True)
class RelayStats:
    """A snapshot of what a relay has done, in datagrams.

    Attributes:
        received: Reached the relay.
        forwarded: Left the relay, duplicates and replays included.
        filtered: Dropped by `drop_if`.
        partitioned: Dropped during a partition.
        oversized: Dropped for exceeding `max_size`.
        overflowed: Dropped because the queue was full.
        lost: Dropped by `loss`.
        unmapped: Dropped for coming to a port that `remap` had given up.
        damaged: Forwarded with a byte changed.
        duplicated: Forwarded twice.
        reordered: Held back.
        replayed: Passed to `replay`.
        unsent: Dropped because the kernel refused to send them.
    """

    received: int = 0
    forwarded: int = 0
    filtered: int = 0
    partitioned: int = 0
    oversized: int = 0
    overflowed: int = 0
    lost: int = 0
    unmapped: int = 0
    damaged: int = 0
    duplicated: int = 0
    reordered: int = 0
    replayed: int = 0
    unsent: int = 0


class Relay:
    """Forwards datagrams between clients and one UDP server, with faults in both directions.

    Inside `async with`, clients dial `relay.host` and `relay.port`. The server sees each client
    at a port of its own, which lasts until `remap`. ICMP errors are not passed on, so a
    dead server is merely silent, and may restart.

    Values are numbers, or text such as `"5%"`, `"10ms"`, `"64k"` and `"100 Mbit/s"`.

    Args:
        host: The server's address or name. A name's IPv4 address is preferred.
        port: The server's port.
        loss: The probability that a datagram is dropped.
        duplicate: The probability that it arrives twice.
        damage: The probability that one of its bytes is changed, under a valid UDP checksum.
        reorder: The probability that it is held back, so that later ones overtake it.
        reorder_delay: The longest that it is held back, in seconds.
        delay: The one-way delay, in seconds.
        max_size: The largest UDP payload that passes, in bytes.
        bandwidth: Payload bytes a second in each direction, shared by all clients.
        queue: The bytes that may wait for that bandwidth. Any more are dropped.
        drop_if: Sees each datagram first, and drops it by returning true.
        seed: The same seed gives the same sequence of datagrams the same random faults.

    Attributes:
        drop_if: May be replaced, or set to `None`, at any time.

    Raises:
        ConfigError: A value makes no sense.
        ConnectError: On entering, if the host is unknown or has no route.
    """

    def __init__(
        self,
        host: str,
        port: int,
        *,
        loss: float | str = 0.0,
        duplicate: float | str = 0.0,
        damage: float | str = 0.0,
        reorder: float | str = 0.0,
        reorder_delay: float | str = "2ms",
        delay: float | str = 0.0,
        max_size: int | str | None = None,
        bandwidth: float | str | None = None,
        queue: int | str = "64 KiB",
        drop_if: Callable[[Datagram], object] | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(port, int) or not 0 < port <= _MAX_PORT:
            raise ConfigError(f"port={port!r}: expected the server's port, from 1 to {_MAX_PORT}")
        faults = Faults().changed(
            loss=loss,
            duplicate=duplicate,
            damage=damage,
            reorder=reorder,
            reorder_delay=reorder_delay,
            delay=delay,
            max_size=max_size,
            bandwidth=bandwidth,
            queue=queue,
        )
        self.drop_if = drop_if
        self._target = host, port
        self._links = {way: Link(faults, Random(f"{seed} {way}")) for way in Direction}
        self._recordings: dict[object, list[Datagram]] = {}
        self._in_flight: list[tuple[float, int, Datagram]] = []  # a heap, by time then by order
        self._order = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._address: tuple[str, int] | None = None
        self._upstream: dict[tuple[str, int], socket.socket] = {}
        self._sockets = ExitStack()

    async def __aenter__(self) -> Self:
        if self._address is not None:
            raise RuntimeError("a relay can be entered only once")
        self._loop = asyncio.get_running_loop()
        self._family, self._source, self._server = await _find_route(*self._target)
        self._front = self._open((_LOOPBACK[self._family], 0), client=None)
        self._address = self._front.getsockname()[:2]
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._in_flight.clear()
        self._upstream.clear()
        self._sockets.close()

    @property
    def host(self) -> str:
        """The address that clients dial: the loopback address of the server's family."""
        return self._bound_address()[0]

    @property
    def port(self) -> int:
        """The port that clients dial."""
        return self._bound_address()[1]

    def configure(self, **faults: float | str | None) -> None:
        """Change any of the faults, from `loss` to `queue`, for datagrams yet to come."""
        for link in self._links.values():
            link.faults = link.faults.changed(**faults)

    def partition(self) -> None:
        """Drop every datagram from now on. Those already delayed still arrive."""
        for link in self._links.values():
            link.partitioned = True

    def heal(self) -> None:
        """End a partition. The other faults stay."""
        for link in self._links.values():
            link.partitioned = False

    def remap(self, client: tuple[str, int] | None = None) -> None:
        """Show the server one client, or each, at a new port, as a NAT that maps anew.

        What the server still sends to the old port is dropped in silence.

        Args:
            client: Its host and port, as in `Datagram.client` or `Endpoint.local_address`.

        Raises:
            ValueError: The relay has closed, or never saw that client.
        """
        if client is not None:
            self._check_client(client)
        for each in list(self._upstream) if client is None else [client]:
            self._upstream[each] = self._open(self._source, each)

    @contextmanager
    def record(self) -> Iterator[list[Datagram]]:
        """Collect every datagram that reaches the relay during the block, dropped or not."""
        key = object()
        self._recordings[key] = []
        try:
            yield self._recordings[key]
        finally:
            del self._recordings[key]

    def replay(self, *datagrams: Datagram) -> None:
        """Send datagrams at once, past every fault, from the address that their sender has now.

        Raises:
            ValueError: The relay has closed, or never saw a datagram's client.
        """
        for datagram in datagrams:
            self._check_client(datagram.client)
            self._links[datagram.direction].counts["replayed"] += 1
            self._forward(datagram)

    def stats(self, direction: Direction | None = None) -> RelayStats:
        """The counters of one direction, or the sums of both."""
        ways = list(Direction) if direction is None else [Direction(direction)]
        return RelayStats(**sum((self._links[way].counts for way in ways), Counter[str]()))

    def _check_client(self, client: tuple[str, int]) -> None:
        if client not in self._upstream:
            raise ValueError(f"{client} is not a client of this relay, or it closed")

    def _bound_address(self) -> tuple[str, int]:
        if self._address is None:
            raise RuntimeError("a relay has no address until it is entered with `async with`")
        return self._address

    def _open(self, address: _Address, client: tuple[str, int] | None) -> socket.socket:
        """Open the socket that speaks for `client`, or the one that all clients dial."""
        # Never connected, so that the kernel reports no ICMP error on it.
        sock = self._sockets.enter_context(socket.socket(self._family, socket.SOCK_DGRAM))
        sock.setblocking(False)
        size_buffers(sock, _SOCKET_BUFFER)
        sock.bind(address)
        self._loop.add_reader(sock.fileno(), self._read, sock, client)
        self._sockets.callback(self._loop.remove_reader, sock.fileno())
        return sock

    def _read(self, sock: socket.socket, client: tuple[str, int] | None) -> None:
        with suppress(BlockingIOError):
            for _ in range(_READS_PER_ITERATION):
                data, source = sock.recvfrom(_MAX_DATAGRAM)
                if client is None:
                    self._admit(Datagram(data, Direction.TO_SERVER, source[:2]))
                elif source == self._server:
                    mapped = sock is self._upstream[client]
                    self._admit(Datagram(data, Direction.TO_CLIENT, client), mapped)

    def _admit(self, datagram: Datagram, mapped: bool = True) -> None:
        if datagram.client not in self._upstream:
            self._upstream[datagram.client] = self._open(self._source, datagram.client)
        link = self._links[datagram.direction]
        link.counts["received"] += 1
        for recording in self._recordings.values():
            recording.append(datagram)
        if not mapped:
            link.counts["unmapped"] += 1
            return
        if self.drop_if is not None and self.drop_if(datagram):
            link.counts["filtered"] += 1
            return
        now = time.monotonic()  # uvloop's own clock counts whole milliseconds
        for arrival in link.transmit(len(datagram.data), now):
            data = link.damage(datagram.data)
            copy = datagram if data is datagram.data else replace(datagram, data=data)
            heapq.heappush(self._in_flight, (arrival, next(self._order), copy))
        self._forward_due()

    def _forward_due(self) -> None:
        now = time.monotonic()
        while self._in_flight and self._in_flight[0][0] <= now:
            self._forward(heapq.heappop(self._in_flight)[2])
        if self._in_flight and self._timer is None:
            self._timer = self._loop.call_later(_TIMER_RESOLUTION, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self._forward_due()

    def _forward(self, datagram: Datagram) -> None:
        counts = self._links[datagram.direction].counts
        try:
            if datagram.direction == Direction.TO_SERVER:
                self._upstream[datagram.client].sendto(datagram.data, self._server)
            else:
                self._front.sendto(datagram.data, datagram.client)
        except OSError:
            counts["unsent"] += 1
        else:
            counts["forwarded"] += 1


async def _find_route(host: str, port: int) -> tuple[socket.AddressFamily, _Address, _Address]:
    """The family, the local address to bind, and the address that the server will answer from."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)  # sends nothing: it only makes the kernel choose a route
            source, _, *scope = probe.getsockname()
            return family, (source, 0, *scope), probe.getpeername()
    except (OSError, UnicodeError) as error:
        raise ConnectError(f"cannot relay to {host!r}: {error}") from error
