"""Linux's socket options, which Python's `socket` module mostly does not name."""

import errno
import os
import socket
import struct
from dataclasses import dataclass
from functools import lru_cache

from aioucx.transport.link import Address

UDP_SEGMENT = 103
UDP_GRO = 104
_IP_MTU_DISCOVER, _IP_RECVERR, _IP_MTU = 10, 11, 14
_IPV6_MTU_DISCOVER, _IPV6_MTU, _IPV6_RECVERR = 23, 24, 25
_PMTUDISC_PROBE = 3  # set "don't fragment", and leave the path's size to us
_SO_MEMINFO = 55
_MEMINFO = struct.Struct("32xI")  # up to its count of drops
# Of `sock_extended_err`: the errno; the origin, ICMP type and code; and for EMSGSIZE the MTU.
_EXTENDED_ERROR = struct.Struct("I3BxI")
_ICMP = 2  # an origin
# IPv4's "administratively prohibited", whose errno only says "unreachable". IPv6's is EACCES.
_PROHIBITIONS = {(_ICMP, 3, 9), (_ICMP, 3, 10), (_ICMP, 3, 13)}
_MSG_ERRQUEUE = 0x2000
QUOTE_SIZE = 64


@dataclass(frozen=True)
class QueuedError:
    """What the network said about a datagram of ours."""

    errno: int
    mtu: int
    address: Address
    quote: bytes  # the start of that datagram
    prohibited: bool = False  # by a firewall, here or on the way

    @property
    def cause(self) -> str:
        """The error in words, for the middle of a sentence."""
        text = os.strerror(self.errno).lower()
        if self.prohibited:
            return f"a firewall prohibits it ({text})"
        return f"{text}, its port is closed" if self.errno == errno.ECONNREFUSED else text


@lru_cache(64)
def segment_size(stride: int) -> tuple[int, int, bytes]:
    """The ancillary data that asks for GSO."""
    return socket.IPPROTO_UDP, UDP_SEGMENT, struct.pack("H", stride)


def receive_errors(family: int) -> list[tuple[int, int]]:
    """The options that turn the error queue on. An IPv6 socket also talks to IPv4 peers."""
    ipv6 = [(socket.IPPROTO_IPV6, _IPV6_RECVERR)] if family == socket.AF_INET6 else []
    return [(socket.IPPROTO_IP, _IP_RECVERR), *ipv6]


def never_fragment(family: int) -> list[tuple[int, int, int]]:
    ipv4 = (socket.IPPROTO_IP, _IP_MTU_DISCOVER, _PMTUDISC_PROBE)
    ipv6 = (socket.IPPROTO_IPV6, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE)
    return [ipv4, ipv6] if family == socket.AF_INET6 else [ipv4]


def route_mtu(connected: socket.socket, family: int) -> int:
    if family == socket.AF_INET6:
        return connected.getsockopt(socket.IPPROTO_IPV6, _IPV6_MTU)
    return connected.getsockopt(socket.IPPROTO_IP, _IP_MTU)


def socket_drops(sock: socket.socket) -> int:
    return int(_MEMINFO.unpack(sock.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size))[0])


def read_errors(sock: socket.socket) -> list[QueuedError]:
    """Empty the error queue."""
    errors: list[QueuedError] = []
    while True:
        try:
            quote, ancillary, _, address = sock.recvmsg(QUOTE_SIZE, 512, _MSG_ERRQUEUE)
        except OSError:
            return errors
        for level, kind, data in ancillary:
            if (level, kind) in receive_errors(sock.family):
                code, *icmp, mtu = _EXTENDED_ERROR.unpack_from(data)
                prohibited = code == errno.EACCES or tuple(icmp) in _PROHIBITIONS
                errors.append(QueuedError(code, mtu, address, quote, prohibited))
