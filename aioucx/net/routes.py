"""What the kernel knows of the way to a peer, and how a wildcard socket picks its own address."""

import contextlib
import errno
import ipaddress
import socket
import struct
import sys
from functools import lru_cache

from aioucx.net import linux
from aioucx.net.names import connect_probe, is_link_local, plain_address
from aioucx.transport.link import Address, Route

ASSUMED_MTU = 1500  # where the kernel does not tell a route's
ASSUMED_LOOPBACK_MTU = 9000  # macOS sends at most 9,216 bytes
IP_PKTINFO = {"linux": 8, "darwin": 26}.get(sys.platform)  # elsewhere, these mean other things
_IN_PKTINFO = struct.Struct("I4s4s")  # interface, source to send from, destination as received
_IN6_PKTINFO = struct.Struct("16sI")  # address, interface
_OVERHEAD = {socket.AF_INET: 20 + 8, socket.AF_INET6: 40 + 8}

Source = tuple[tuple[int, int, bytes], ...]
"""The ancillary data that pins a datagram's source address. Empty if the socket has only one."""


def find_route(family: socket.AddressFamily, bound: Address, address: Address, pin: bool) -> Route:
    """Ask the kernel for the way to a peer from a socket's address. This sends nothing.

    With `pin`, the route keeps today's source address even if the host gains a better one.

    Raises:
        OSError: There is none. The `strerror` is the whole cause.
    """
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        if family == socket.AF_INET6:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        probe.bind((bound[0], 0, *bound[2:]))
        try:
            connect_probe(probe, address)
            confined = bound[0] == "::1"  # Linux would send from it, and the peer drop that
        except OSError as error:
            confined = error.errno == errno.EINVAL and _is_loopback(bound)
            if not confined or _is_ours(family, address):
                raise
        if confined and not _is_ours(family, address):
            wildcard = "::" if family == socket.AF_INET6 else "0.0.0.0"
            cause = f"a worker on {bound[0]} reaches only this host; bind it to {wildcard!r}"
            raise OSError(errno.ENETUNREACH, cause)
        address, local = probe.getpeername(), probe.getsockname()
        same_host = local[0] == address[0] or _is_loopback(address)
        mtu = ASSUMED_LOOPBACK_MTU if same_host else ASSUMED_MTU
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # gVisor does not tell
                mtu = linux.route_mtu(probe, family)
    source = _send_from(local) if pin else ()
    return Route(address, local[0], mtu, _OVERHEAD[family], same_host, source)


def route_back(
    family: socket.AddressFamily, bound: Address, address: Address, source: Source | None
) -> Route:
    """The way to a peer that has reached us, which is assumed if the kernel cannot be asked.

    With no `source`, the kernel picks a new one.
    """
    try:
        route = find_route(family, bound, address, pin=source is None)
    except OSError:  # out of descriptors, perhaps
        route = Route(address, bound[0], ASSUMED_MTU, _OVERHEAD[family], False)
    if source is None:
        return route
    local_host = pinned_host(source) if source else route.local_host
    return Route(address, local_host, route.mtu, route.overhead, route.same_host, source)


@lru_cache(64)
def answer_from(pktinfo: tuple[int, int, bytes]) -> Source:
    """Keep the address that was dialled, and leave the interface to the routing table."""
    level, _, data = pktinfo
    if level == socket.IPPROTO_IPV6:
        packed, interface = _IN6_PKTINFO.unpack(data)
        return _send_from((socket.inet_ntop(socket.AF_INET6, packed), 0, 0, interface))
    return _send_from((socket.inet_ntoa(_IN_PKTINFO.unpack(data)[2]), 0))


def pinned_host(source: Source) -> str:
    return str(_pinned(source)[1][0])


def is_gone(source: Source) -> bool:
    """Whether the host has lost the address that `source` pins."""
    return bool(source) and not _is_ours(*_pinned(source))


def _send_from(local: Address) -> Source:
    if ":" in local[0]:
        interface = local[3] if is_link_local(local[0]) else 0
        data = _IN6_PKTINFO.pack(socket.inet_pton(socket.AF_INET6, local[0]), interface)
        return ((socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, data),)
    assert IP_PKTINFO is not None
    return ((socket.IPPROTO_IP, IP_PKTINFO, _IN_PKTINFO.pack(0, socket.inet_aton(local[0]), b"")),)


def _pinned(source: Source) -> tuple[socket.AddressFamily, Address]:
    [(level, _, data)] = source
    if level == socket.IPPROTO_IPV6:
        packed, interface = _IN6_PKTINFO.unpack(data)
        return socket.AF_INET6, (socket.inet_ntop(socket.AF_INET6, packed), 0, 0, interface)
    return socket.AF_INET, (socket.inet_ntoa(_IN_PKTINFO.unpack(data)[1]), 0)


def _is_loopback(address: Address) -> bool:
    return ipaddress.ip_address(plain_address(address)[0]).is_loopback


def _is_ours(family: socket.AddressFamily, address: Address) -> bool:
    """False only if the kernel says that this host does not have the address."""
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((address[0], 0, *address[2:]))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.ENODEV)
    return True
