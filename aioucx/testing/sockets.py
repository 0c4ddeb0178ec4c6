"""A worker's socket on a simulated host. It behaves as Linux's does, with all of its offloads."""

import errno
import socket
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from aioucx.config import Config
from aioucx.engine import Origin
from aioucx.net.io import DatagramIO
from aioucx.net.linux import QUOTE_SIZE, QueuedError
from aioucx.net.names import plain_address
from aioucx.net.udp import SocketFeatures, UdpSocket
from aioucx.testing.network import OVERHEAD, Packet, ReceiveBuffer, split_train
from aioucx.transport.link import Address, Route
from aioucx.wire.datagrams import Buffer

if TYPE_CHECKING:
    from aioucx.testing.hosts import Host

WILDCARDS = "0.0.0.0", "::"
MTU = 1500
LOOPBACK_MTU = 65535
IPV6_OVERHEAD = 48  # bytes of IPv6 and UDP headers


def is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"


class SimulatedSocket(UdpSocket):
    """On the network an address is a host and a port. Only the worker sees IPv6's longer form."""

    def __init__(
        self, host: "Host", family: socket.AddressFamily, address: Address, config: Config
    ) -> None:
        self.family = family
        self.address = address
        self._host = host
        self._descriptor = next(host.internet.descriptors)
        self._readable = host.internet.loop.readable
        self._offloads = not config.plain_socket
        self._queue = ReceiveBuffer(2 * config.socket_buffer, self._offloads)  # Linux doubles it
        self._errors: list[QueuedError] = []
        self._has_new_error = self._is_closed = False
        self.io = _SimulatedIO(self)

    @property
    def features(self) -> SocketFeatures:
        offloads, size = self._offloads, self._queue.size
        return SocketFeatures(offloads, offloads, offloads, size, size)

    @property
    def drops(self) -> int:
        return self._queue.drops

    def fileno(self) -> int:
        return self._descriptor

    def getsockname(self) -> Address:
        return self.address

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._queue.batches.clear()
            self._readable.pop(self._descriptor, None)
            self._host.unbind(self)

    def find_route(self, address: Address) -> Route:
        peer, port = plain_address(address)
        if peer in WILDCARDS:
            peer = self._host.source_for((self.family, address))
        if is_loopback(self.address[0]) and not self._host.has_address(peer):
            wildcard = "::" if self.family == socket.AF_INET6 else "0.0.0.0"
            cause = f"a worker on {self.address[0]} reaches only this host; bind it to {wildcard!r}"
            raise OSError(errno.ENETUNREACH, cause)
        return self.route(self._as_seen(peer, port), None)

    def identify(self, address: Address, source: Any) -> Origin:
        return Origin.OURS

    def read_errors(self) -> list[QueuedError]:
        errors, self._errors = self._errors, []
        return errors

    # For its `io`. A source is the local address, in a tuple.

    def route(self, address: Address, source: Any) -> Route:
        if not source:
            is_wildcard, bound = self.address[0] in WILDCARDS, self.address[0]
            source = (self._host.source_for((self.family, address)) if is_wildcard else bound,)
        same_host = self._host.has_address(plain_address(address)[0])
        mtu = LOOPBACK_MTU if same_host else MTU
        overhead = IPV6_OVERHEAD if self.family == socket.AF_INET6 else OVERHEAD
        return Route(address, source[0], mtu, overhead, same_host, source)

    def send(self, datagrams: Iterable[bytes], address: Address, source: Any) -> None:
        host = self._host
        if host.is_up and not self._is_closed:
            local = (source or self.route(address, None).source)[0], self.address[1]
            host.internet.carry(host.address, local, plain_address(address), datagrams)

    def read_into(self, io: DatagramIO) -> bool:
        batches, has_error = self._queue.batches, self._has_new_error
        if is_read := bool(batches) and not has_error:
            (peer, port, local), data = self._queue.pop()
            io.buffer, io.size = bytearray(data), len(data)
            io.sender, io.source = self._as_seen(peer, port), (local,)
        io.drained = not (batches or has_error)
        if not batches:
            self._readable.pop(self._descriptor, None)
        if has_error:
            self._has_new_error = False
            io.on_error()
        return is_read

    # For the network.

    def covers(self, address: str) -> bool:
        """Whether it gets what is sent to its port at this address of its host."""
        bound = self.address[0]
        return bound in (address, "::") or (bound == "0.0.0.0" and ":" not in address)

    def handle_arrival(self, packet: Packet) -> None:
        self._queue.add((*packet.source, packet.destination[0]), packet.data)
        self._readable[self._descriptor] = None

    def handle_refusal(self, packet: Packet) -> None:
        if self._offloads:
            address, quote = self._as_seen(*packet.destination), packet.data[:QUOTE_SIZE]
            self._errors.append(QueuedError(errno.ECONNREFUSED, 0, address, quote))
            self._has_new_error = True
            self._readable[self._descriptor] = None

    def _as_seen(self, host: str, port: int) -> Address:
        if self.family == socket.AF_INET:
            return host, port
        return host if ":" in host else f"::ffff:{host}", port, 0, 0


class _SimulatedIO(DatagramIO):
    """It is the same in both builds: it reads nothing ahead, and holds nothing back."""

    def __init__(self, owner: SimulatedSocket) -> None:
        super().__init__(cast(socket.socket, owner), True, False)
        self._owner = owner

    def read(self) -> bool:
        return self._owner.read_into(self)

    def route(self, address: Address, source: Any) -> Route:
        return self._owner.route(address, source)

    def send(self, datagram: Buffer, address: Address, source: Any) -> None:
        self._owner.send([bytes(datagram)], address, source)

    def send_parts(self, parts: Sequence[Buffer], address: Address, source: Any) -> None:
        self._owner.send([b"".join(parts)], address, source)

    def send_train(self, train: bytearray, stride: int, address: Address, source: Any) -> None:
        self._owner.send(split_train(train, stride), address, source)
