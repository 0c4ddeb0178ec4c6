"""Asks Linux which addresses are this host's (rtnetlink), and who owns a socket (sock_diag)."""

import errno
import itertools
import os
import socket
import struct
import threading
from typing import NamedTuple

_NETLINK_ROUTE, _NETLINK_SOCK_DIAG = 0, 4
_NLM_F_REQUEST = 1
_NLMSG_ERROR, _SOCK_DIAG_BY_FAMILY, _RTM_GETROUTE = 2, 20, 26
_RTM_F_FIB_MATCH = 0x2000  # gives the interface that has a local address, and not the loopback
_RTN_LOCAL = 2
_RTA_DST, _RTA_OIF = 1, 4
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL)
_REPLY_SIZE = 4096  # bytes
_TRIES = 3

_HEADER = struct.Struct("IHHI4x")  # `nlmsghdr`: length, type, flags, sequence number
_ERROR = struct.Struct("i")
_ROUTE = struct.Struct("BB5xBI")  # `rtmsg`: family, prefix length, type, flags
_ATTRIBUTE = struct.Struct("HH")  # `rtattr`: length, type
_INTERFACE = struct.Struct("I")
# `inet_diag_req_v2`: family, protocol, states, ports, addresses, interface, cookie.
_SOCKET_REQUEST = struct.Struct("BB2xIHH16s16sI8s")
_ANY_STATE, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_SOCKET_UID = struct.Struct("64xI")  # of `inet_diag_msg`


class RawAddress(NamedTuple):
    """A socket address, whose host is 4 or 16 bytes."""

    host: bytes
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET if len(self.host) == 4 else socket.AF_INET6


class _Channel:
    """A netlink socket, for any thread. The kernel has answered by the time that a send returns."""

    def __init__(self, protocol: int) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self._socket.setblocking(False)
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()

    def ask(self, kind: int, body: bytes) -> bytes:
        """The body of the answer. Raises `OSError`."""
        with self._lock:
            for _ in range(_TRIES):  # a signal handler that asks too may have taken our answer
                number = next(self._numbers) & 0xFFFFFFFF
                header = _HEADER.pack(_HEADER.size + len(body), kind, _NLM_F_REQUEST, number)
                self._socket.send(header + body)
                try:
                    return self._read(number)
                except BlockingIOError:
                    continue
        raise OSError(errno.EIO, "the kernel did not answer")

    def _read(self, number: int) -> bytes:
        while True:  # past the answers to calls that were interrupted
            reply, (sender, _) = self._socket.recvfrom(_REPLY_SIZE)
            length, kind, _, answered = _HEADER.unpack_from(reply)
            if sender == 0 and answered == number:
                break
        if kind == _NLMSG_ERROR:
            code = -_ERROR.unpack_from(reply, _HEADER.size)[0]
            raise OSError(code, os.strerror(code))
        return reply[_HEADER.size : length]


class Netlink:
    """It keeps its sockets, so it answers when the process has no descriptor left."""

    def __init__(self) -> None:
        self._sockets = _Channel(_NETLINK_SOCK_DIAG)
        self._routes = _Channel(_NETLINK_ROUTE)

    def interface_of(self, address: RawAddress, scope: int) -> int | None:
        """The interface that has an address, or `None` if it is another host's."""
        request = _ROUTE.pack(address.family, 8 * len(address.host), 0, _RTM_F_FIB_MATCH)
        for kind, value in (_RTA_DST, address.host), (_RTA_OIF, _INTERFACE.pack(scope)):
            request += _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value
        try:
            reply = self._routes.ask(_RTM_GETROUTE, request)
        except OSError as error:
            if error.errno in _NO_ROUTE:
                return None
            raise
        if _ROUTE.unpack_from(reply)[2] != _RTN_LOCAL:
            return None
        offset = _ROUTE.size
        while offset < len(reply):
            length, kind = _ATTRIBUTE.unpack_from(reply, offset)
            if kind == _RTA_OIF:
                return int(_INTERFACE.unpack_from(reply, offset + _ATTRIBUTE.size)[0])
            offset += (length + 3) & ~3
        return scope

    def owners(self, source: RawAddress, destination: RawAddress, interface: int) -> set[int]:
        """The user whose socket would get such a datagram, if any would.

        The kernel makes the same choice as for a delivery. Where `SO_REUSEPORT` shares a port, it
        picks one of the sockets, and lets only one user have them.
        """
        request = _SOCKET_REQUEST.pack(
            destination.family,
            socket.IPPROTO_UDP,
            _ANY_STATE,
            socket.htons(source.port),
            socket.htons(destination.port),
            source.host,
            destination.host,
            interface,
            _NO_COOKIE,
        )
        try:
            return set(_SOCKET_UID.unpack_from(self._sockets.ask(_SOCK_DIAG_BY_FAMILY, request)))
        except FileNotFoundError:
            return set()
