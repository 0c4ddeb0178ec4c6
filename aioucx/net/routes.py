"""What the kernel knows of the way to a peer, and how a wildcard socket picks its own address."""

import ipaddress
import socket
import sys
from functools import lru_cache

from aioucx.net import linux
from aioucx.net.names import plain_address
from aioucx.transport.link import Address, Route

ASSUMED_MTU = 1500  # where the kernel does not tell a route's
ASSUMED_LOOPBACK_MTU = 9000  # macOS sends at most 9,216 bytes
_OVERHEAD = {socket.AF_INET: 20 + 8, socket.AF_INET6: 40 + 8}

Source = tuple[tuple[int, int, bytes], ...]
"""The ancillary data that pins a datagram's source address. Empty if the socket has only one."""


def find_route(
    family: socket.AddressFamily, bound: Address, address: Address, source: Source = ()
) -> Route:
    """Ask the kernel for the way to a peer from a socket's address. This sends nothing.

    Raises:
        OSError: There is none.
    """
    with socket.socket(family, socket.SOCK_DGRAM) as scout:
        if family == socket.AF_INET6:
            scout.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        scout.bind((bound[0], 0, *bound[2:]))
        scout.connect(address)
        address, local_host = scout.getpeername(), scout.getsockname()[0]
        same_host = (
            local_host == address[0] or ipaddress.ip_address(plain_address(address)[0]).is_loopback
        )
        mtu = ASSUMED_LOOPBACK_MTU if same_host else ASSUMED_MTU
        if sys.platform == "linux":
            mtu = linux.route_mtu(scout)
    local_host = _pinned_host(source) or local_host
    return Route(address, local_host, mtu, _OVERHEAD[family], same_host, source)


def route_back(
    family: socket.AddressFamily, bound: Address, address: Address, source: Source
) -> Route:
    """The way to a peer that has reached us, which is assumed if the kernel cannot be asked."""
    try:
        return find_route(family, bound, address, source)
    except OSError:  # out of descriptors, perhaps
        return Route(address, bound[0], ASSUMED_MTU, _OVERHEAD[family], False, source)


@lru_cache(64)
def answer_from(pktinfo: tuple[int, int, bytes]) -> Source:
    """Keep the address that was dialled, and leave the interface to the routing table."""
    level, kind, data = pktinfo
    if level == socket.IPPROTO_IPV6:
        return ((level, kind, data[:16] + bytes(4)),)
    return ((level, kind, bytes(4) + data[8:12] + bytes(4)),)


def _pinned_host(source: Source) -> str | None:
    for level, _, data in source:
        if level == socket.IPPROTO_IPV6:
            return socket.inet_ntop(socket.AF_INET6, data[:16])
        return socket.inet_ntop(socket.AF_INET, data[4:8])
    return None
