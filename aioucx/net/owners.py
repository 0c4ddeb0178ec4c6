"""Whose socket a peer's address is: our own user's, another user's, or another host's."""

import errno
import os
import socket
import sys
from pathlib import Path
from weakref import WeakValueDictionary

from aioucx.engine.trust import Origin
from aioucx.net.names import plain_address
from aioucx.net.netlink import Netlink, RawAddress
from aioucx.net.socket_table import SocketTable
from aioucx.transport.link import Address

ROOT = 0
_LOOPBACK_INTERFACE = 1
_IPV6_LOOPBACK = socket.inet_pton(socket.AF_INET6, "::1")
_ALL_IDS = 2**32 - 1
_USUAL_OVERFLOW_UID = 65534
# These pass, so they must not be taken for a system that cannot tell owners.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class Owners:
    """The look-up for one network namespace. A process's sockets there share it, as it holds
    descriptors for as long as it lives.
    """

    def __init__(self, bound: Address) -> None:
        self._unmapped_uid = _unmapped_uid()
        self._kernel = _open_netlink(bound) or SocketTable()

    def identify(self, local: Address, peer: Address, socket_uid: int) -> Origin:
        """Whose socket gets what ours, which `socket_uid` owns, sends from `local` to `peer`."""
        kernel, source, destination = self._kernel, _raw(local), _raw(peer)
        try:
            # The host comes first, as a socket on a wildcard would match any address.
            if isinstance(kernel, Netlink):
                interface: int | None = _LOOPBACK_INTERFACE
                if not _is_loopback(destination):
                    interface = kernel.interface_of(destination, _scope(peer))
                if interface is None:
                    return Origin.OTHER_HOST
                uids = kernel.owners(source, destination, interface)
            else:
                if not (_is_loopback(destination) or _is_on_this_host(local, peer)):
                    return Origin.OTHER_HOST
                uids = kernel.owners(source, destination)
                if not uids and not kernel.is_complete:
                    return Origin.OURS
        except OSError:
            return Origin.UNKNOWN
        if not uids:
            return Origin.NO_SOCKET
        ours = {ROOT, os.geteuid(), socket_uid} - {self._unmapped_uid}
        return Origin.OURS if uids <= ours else Origin.OTHER_USER


_shared = WeakValueDictionary[tuple[int, int], Owners]()


def owners_for(bound: Address) -> Owners:
    """The look-up for a socket that this thread has just bound. Raises `OSError`."""
    try:
        namespace = os.stat("/proc/thread-self/ns/net").st_ino
    except OSError:
        namespace = 0
    key = os.getpid(), namespace  # a forked child would read its parent's answers
    if (owners := _shared.get(key)) is None:
        owners = _shared[key] = Owners(bound)
    return owners


def _open_netlink(bound: Address) -> Netlink | None:
    """A kernel without sock_diag for UDP says "no such socket", so ask for one that exists."""
    if sys.platform != "linux":
        return None
    try:
        netlink = Netlink()
        return netlink if netlink.owners(_raw(bound), _raw(bound), _scope(bound)) else None
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        return None


def _unmapped_uid() -> int | None:
    """The uid that stands for every user whom our user namespace does not map, if there are any."""
    try:
        ranges = Path("/proc/self/uid_map").read_bytes().splitlines()
    except (FileNotFoundError, PermissionError):
        return None
    if sum(int(each.split()[2]) for each in ranges) == _ALL_IDS:
        return None
    try:
        return int(Path("/proc/sys/kernel/overflowuid").read_bytes())
    except (FileNotFoundError, PermissionError):
        return _USUAL_OVERFLOW_UID


def _is_on_this_host(local: Address, peer: Address) -> bool:
    """Without netlink. That an address can be bound is no proof, given `ip_nonlocal_bind`."""
    if peer[0] == local[0] and not _scope(peer):
        return True
    host, family = plain_address(peer)[0], _raw(peer).family
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        try:
            if family == socket.AF_INET:  # it finds no route from an address that is not ours
                probe.bind((host, 0))
                probe.connect((host, peer[1]))
            else:  # it picks the destination as the source, if that is ours
                probe.connect(peer)
        except OSError:
            return False
        return bool(probe.getsockname()[0] == host)


def _raw(address: Address) -> RawAddress:
    host, port = plain_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return RawAddress(socket.inet_pton(family, host.partition("%")[0]), port)


def _scope(address: Address) -> int:
    return int(address[3]) if len(address) > 3 else 0


def _is_loopback(address: RawAddress) -> bool:
    return address.host[0] == 127 if len(address.host) == 4 else address.host == _IPV6_LOOPBACK
