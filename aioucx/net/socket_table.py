"""Sockets' owners from `/proc/net/udp`, for systems that have no sock_diag, or forbid it."""

import contextlib
import errno
import os
import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO

from aioucx.net.netlink import RawAddress

_READS = 3  # a table that changes while it is read may skip a line
_MAPPED = bytes(10) + b"\xff\xff"  # starts an IPv4 address on an IPv6 socket


class SocketTable:
    """It keeps its files open, so it answers when the process has no descriptor left.

    Attributes:
        is_complete: Whether it lists every socket. gVisor leaves out those of IPv6, and other
            systems than Linux have no table.
    """

    def __init__(self) -> None:
        self._files: list[BinaryIO] = []
        self._lock = threading.RLock()
        folder = "/proc/thread-self/net" if os.path.isdir("/proc/thread-self/net") else "/proc/net"
        for name in "udp", "udp6":
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self._files.append(open(f"{folder}/{name}", "rb", buffering=0))  # noqa: SIM115
        self.is_complete = bool(self._files) and self._lists_ipv6()

    def __del__(self) -> None:
        for file in self._files:
            file.close()

    def owners(self, source: RawAddress, destination: RawAddress) -> set[int]:
        """The users of the sockets that suit such a datagram best, as the kernel ranks them."""
        ranked = defaultdict[tuple[bool, bool, bool], set[int]](set)
        for _ in range(_READS):
            for local, remote, uid in self._sockets_on(destination.port):
                is_exact, is_connected = local.host == destination.host, remote.port != 0
                is_wildcard = not any(local.host) and len(local.host) >= len(destination.host)
                if (is_exact or is_wildcard) and (remote == source or not is_connected):
                    ranked[is_exact, is_connected, local.family == destination.family].add(uid)
            if ranked:
                return ranked[max(ranked)]
        return set()

    def _sockets_on(self, port: int) -> Iterator[tuple[RawAddress, RawAddress, int]]:
        suffix = b":%04X" % port
        for file in self._files:
            with self._lock:
                file.seek(0)
                table = file.read()
            for fields in (line.split() for line in table.splitlines() if suffix in line):
                if fields[1].endswith(suffix):
                    yield _parse(fields[1]), _parse(fields[2]), int(fields[7])

    def _lists_ipv6(self) -> bool:
        try:
            with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
                probe.bind(("::1", 0))
                host = socket.inet_pton(socket.AF_INET6, "::1")
                address = RawAddress(host, probe.getsockname()[1])
                return bool(self.owners(address, address))
        except OSError as error:
            if error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                return True  # there is no IPv6 to leave out
            raise


def _parse(field: bytes) -> RawAddress:
    """The host is in words of 32 bits, each printed as a number."""
    digits, port = field.split(b":")
    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
    return RawAddress(struct.pack(f"{len(words)}I", *words).removeprefix(_MAPPED), int(port, 16))
