"""A non-blocking UDP socket, with Linux's offloads and error queue where the kernel has them."""

import contextlib
import ipaddress
import os
import socket
import sys
from dataclasses import dataclass

from aioucx.engine.trust import Origin
from aioucx.net import linux
from aioucx.net.io import DatagramIO
from aioucx.net.linux import QueuedError
from aioucx.net.owners import Owners, owners_for
from aioucx.net.routes import IP_PKTINFO, Source, find_route, pinned_host
from aioucx.transport.link import Address, Route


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
    """A worker's socket. Its `io` reads it, and is the `Link` that sends on it."""

    is_shared = False

    def __init__(self, family: socket.AddressFamily, address: Address, size: int, plain: bool):
        self.family = family
        self.raw = sock = socket.socket(family, socket.SOCK_DGRAM)
        try:
            sock.setblocking(False)
            if family == socket.AF_INET6:
                self._enable(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            self._bind(address)
            self._owners: Owners | None = owners_for(sock.getsockname())
        except OSError:
            sock.close()
            raise
        self.address: Address = sock.getsockname()
        self._uid = os.geteuid()
        size_buffers(sock, size)
        self._on_linux = sys.platform == "linux"
        offload = self._on_linux and not plain
        gso = offload and self._has_gso()
        self._gro = gso and self._enable(socket.IPPROTO_UDP, linux.UDP_GRO, 1)
        self._error_queue = offload and all(
            self._enable(*option, 1) for option in linux.receive_errors(family)
        )
        if self._on_linux:
            for option_and_value in linux.never_fragment(family):
                self._enable(*option_and_value)
        wildcard = ipaddress.ip_address(self.address[0]).is_unspecified
        self._pktinfo = wildcard and self._ask_for_pktinfo()
        self.io = DatagramIO(sock, gso, self._pktinfo)
        self._drops = 0
        self._readers: list[DatagramIO] = []

    @property
    def features(self) -> SocketFeatures:
        return SocketFeatures(
            self.io.gso,
            self._gro,
            self._error_queue,
            self.raw.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF),
            self.raw.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF),
        )

    @property
    def drops(self) -> int:
        """How many datagrams the kernel has dropped here, as of the close if it is closed."""
        if self._on_linux:
            with contextlib.suppress(OSError):
                self._drops = linux.socket_drops(self.raw)
        return self._drops

    def fileno(self) -> int:
        return self.raw.fileno()

    def close(self) -> None:
        self._drops = self.drops
        self._owners = None
        self.io.close()
        for reader in self._readers:
            reader.close()

    def add_reader(self) -> DatagramIO:
        """Another `io` with buffers of its own, for another thread to read by."""
        self._readers.append(DatagramIO(self.raw, False, self._pktinfo))
        return self._readers[-1]

    def find_route(self, address: Address) -> Route:
        """Ask the kernel for the way to a peer. This sends nothing.

        Raises:
            OSError: There is none from this socket's address. The `strerror` is the whole cause.
        """
        return find_route(self.family, self.address, address, self._pktinfo)

    def identify(self, address: Address, source: Source) -> Origin:
        """Whose socket gets what is sent to an address."""
        if self._owners is None:
            return Origin.UNKNOWN
        local = pinned_host(source) if source else self.address[0], self.address[1]
        return self._owners.identify(local, address, self._uid)

    def read_errors(self) -> list[QueuedError]:
        """Take what the network, or this host, has said of our datagrams."""
        errors = linux.read_errors(self.raw) if self._error_queue else []
        errors += self.io.refusals
        self.io.refusals.clear()
        return errors

    def _bind(self, address: Address) -> None:
        self.raw.bind(address)

    def _has_gso(self) -> bool:
        """Read the option, as gVisor lets any be set, and ignores it. GRO is newer than GSO."""
        try:
            self.raw.getsockopt(socket.IPPROTO_UDP, linux.UDP_SEGMENT)
        except OSError:
            return False
        return True

    def _enable(self, level: int, option: int, value: int) -> bool:
        try:
            self.raw.setsockopt(level, option, value)
        except OSError:
            return False
        return True

    def _ask_for_pktinfo(self) -> bool:
        if self.family == socket.AF_INET6:
            return self._enable(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        return IP_PKTINFO is not None and self._enable(socket.IPPROTO_IP, IP_PKTINFO, 1)


def size_buffers(sock: socket.socket, size: int) -> None:
    """Linux clamps a size that is too large. BSD and macOS refuse it, so search for their most."""
    for option in socket.SO_RCVBUF, socket.SO_SNDBUF:
        accepted, trial, refused = 0, size, size + 1
        while accepted < trial:
            try:
                sock.setsockopt(socket.SOL_SOCKET, option, trial)
                accepted = trial
            except OSError:
                refused = trial
            trial = (accepted + refused) // 2
