"""A non-blocking UDP socket, with Linux's offloads and error queue where the kernel has them."""

import contextlib
import errno
import ipaddress
import socket
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from aioucx.net import linux
from aioucx.net.linux import QueuedError
from aioucx.net.names import plain_address
from aioucx.transport.link import Address, Route
from aioucx.wire.datagrams import Buffer

ASSUMED_MTU = 1500  # where the kernel does not tell a route's
ASSUMED_LOOPBACK_MTU = 9000  # macOS sends at most 9,216 bytes
_IP_PKTINFO = 26 if sys.platform == "darwin" else 8
_NO_GSO = (errno.EIO, errno.EINVAL, errno.EMSGSIZE, errno.ENOPROTOOPT, errno.EOPNOTSUPP)
_OVERHEAD = {socket.AF_INET: 20 + 8, socket.AF_INET6: 40 + 8}

Ancillary = tuple[tuple[int, int, bytes], ...]


@dataclass(frozen=True)
class SocketFeatures:
    """What a worker's socket got from the kernel."""

    gso: bool
    """Whether many datagrams can be sent in one call."""
    gro: bool
    """Whether many can be read in one."""
    error_queue: bool
    """Whether ICMP errors are heard, so that a closed port is noticed at once."""
    receive_buffer: int
    """The size of the receive buffer, as the kernel reports it."""
    send_buffer: int
    """The size of the send buffer."""


class UdpSocket:
    """The `Link` of a real worker.

    `read_into(buffer)` returns a size and an address, and leaves in `source` what an answer
    needs in order to come from the address that was dialled.
    """

    def __init__(self, family: socket.AddressFamily, address: Address, size: int, plain: bool):
        self.family = family
        self.source: Ancillary = ()
        self.on_error: Callable[[], None] = lambda: None  # the error queue may hold something
        self._socket = sock = socket.socket(family, socket.SOCK_DGRAM)
        try:
            sock.setblocking(False)
            if family == socket.AF_INET6:
                self._enable(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            sock.bind(address)
        except OSError:
            sock.close()
            raise
        self.address: Address = sock.getsockname()
        for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            self._enable(socket.SOL_SOCKET, option, size)
        self._on_linux = sys.platform == "linux"
        offload = self._on_linux and not plain
        self._gso = offload and self._enable(socket.IPPROTO_UDP, linux.UDP_SEGMENT, 0)
        self._gro = offload and self._enable(socket.IPPROTO_UDP, linux.UDP_GRO, 1)
        self._error_queue = offload and all(
            self._enable(*option, 1) for option in linux.receive_errors(family)
        )
        if self._on_linux:
            for option_and_value in linux.never_fragment(family):
                self._enable(*option_and_value)
        self.read_into: Callable[[bytearray], tuple[int, Address]] = sock.recvfrom_into
        if ipaddress.ip_address(self.address[0]).is_unspecified and self._ask_for_pktinfo():
            self.read_into = self._read_with_source
        self._drops = 0

    @property
    def features(self) -> SocketFeatures:
        return SocketFeatures(
            self._gso,
            self._gro,
            self._error_queue,
            self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF),
            self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF),
        )

    @property
    def drops(self) -> int:
        """How many datagrams the kernel has dropped here, as of the close if it is closed."""
        if self._on_linux:
            with contextlib.suppress(OSError):
                self._drops = linux.socket_drops(self._socket)
        return self._drops

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._drops = self.drops
        self._socket.close()

    def find_route(self, address: Address, source: Ancillary = ()) -> Route:
        """Ask the kernel for the way to a peer. This sends nothing.

        Raises:
            OSError: There is none from this socket's address.
        """
        with socket.socket(self.family, socket.SOCK_DGRAM) as scout:
            if self.family == socket.AF_INET6:
                scout.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            scout.bind((self.address[0], 0, *self.address[2:]))
            scout.connect(address)
            address, local_host = scout.getpeername(), scout.getsockname()[0]
            same_host = (
                local_host == address[0]
                or ipaddress.ip_address(plain_address(address)[0]).is_loopback
            )
            mtu = ASSUMED_LOOPBACK_MTU if same_host else ASSUMED_MTU
            if self._on_linux:
                mtu = linux.route_mtu(scout)
        local_host = _pinned_host(source) or local_host
        return Route(address, local_host, mtu, _OVERHEAD[self.family], same_host, source)

    def route(self, address: Address, source: Ancillary) -> Route:
        try:
            return self.find_route(address, source)
        except OSError:  # out of descriptors, perhaps: the peer did reach us
            overhead = _OVERHEAD[self.family]
            return Route(address, self.address[0], ASSUMED_MTU, overhead, False, source)

    def send(self, datagram: Buffer, address: Address, source: Ancillary) -> None:
        if source:
            self.send_parts((datagram,), address, source)
            return
        try:
            self._socket.sendto(datagram, address)
        except OSError:
            self._retry((datagram,), address, source)

    def send_parts(self, parts: Sequence[Buffer], address: Address, source: Ancillary) -> None:
        try:
            self._socket.sendmsg(parts, source, 0, address)
        except OSError:
            self._retry(parts, address, source)

    def send_train(self, train: bytearray, stride: int, address: Address, source: Any) -> None:
        if self._gso:
            ancillary = (*source, _segment_size(stride))
            try:
                self._socket.sendmsg((train,), ancillary, 0, address)
                return
            except OSError:
                failure = self._retry((train,), address, ancillary)
            if failure not in _NO_GSO:
                return
            self._gso = failure != errno.EIO  # the device cannot; the others are about one path
        view = memoryview(train)
        for start in range(0, len(train), stride):
            self.send(view[start : start + stride], address, source)

    def read_errors(self) -> list[QueuedError]:
        return linux.read_errors(self._socket) if self._error_queue else []

    def _retry(self, parts: Sequence[Buffer], address: Address, ancillary: Ancillary) -> int | None:
        """Try again, as one peer's ICMP error surfaces on a call for another. Give the errno."""
        self.on_error()
        try:
            self._socket.sendmsg(parts, ancillary, 0, address)
        except OSError as error:
            return error.errno
        return None

    def _enable(self, level: int, option: int, value: int) -> bool:
        try:
            self._socket.setsockopt(level, option, value)
        except OSError:
            return False
        return True

    def _ask_for_pktinfo(self) -> bool:
        if self.family == socket.AF_INET6:
            return self._enable(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        return self._enable(socket.IPPROTO_IP, _IP_PKTINFO, 1)

    def _read_with_source(self, buffer: bytearray) -> tuple[int, Address]:
        size, ancillary, _, address = self._socket.recvmsg_into((buffer,), 128)
        for message in ancillary:
            if message[0] != socket.IPPROTO_UDP:
                self.source = _answer_from(message)
        return size, address


@lru_cache(64)
def _answer_from(pktinfo: tuple[int, int, bytes]) -> Ancillary:
    """Keep the address that was dialled, and leave the interface to the routing table."""
    level, kind, data = pktinfo
    if level == socket.IPPROTO_IPV6:
        return ((level, kind, data[:16] + bytes(4)),)
    return ((level, kind, bytes(4) + data[8:12] + bytes(4)),)


def _pinned_host(source: Ancillary) -> str | None:
    for level, _, data in source:
        if level == socket.IPPROTO_IPV6:
            return socket.inet_ntop(socket.AF_INET6, data[:16])
        return socket.inet_ntop(socket.AF_INET, data[4:8])
    return None


@lru_cache(64)
def _segment_size(stride: int) -> tuple[int, int, bytes]:
    return socket.IPPROTO_UDP, linux.UDP_SEGMENT, struct.pack("H", stride)
