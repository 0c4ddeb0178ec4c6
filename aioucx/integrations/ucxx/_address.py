"""The addresses of this host's interfaces, and of workers."""

import ipaddress
import os
import socket
from typing import Any

import psutil

_PREFERRED_PREFIXES = ("ib", "eth", "en")  # ucxx's order: InfiniBand, then Ethernet


class UCXAddress(bytes):
    """A worker's packed address. It can be sent as a buffer, or pickled."""

    @property
    def length(self) -> int:
        """Its size in bytes."""
        return len(self)

    def tobytes(self) -> bytes:
        """A copy as plain bytes."""
        return bytes(self)


def get_ucx_address_from_buffer(buffer: Any) -> UCXAddress:
    """The worker address whose bytes are in `buffer`."""
    return UCXAddress(memoryview(buffer))


def get_address(ifname: str | None = None, use_ipv6: bool = False) -> str:
    """The IP address of `ifname`, else of `UCXPY_IFNAME`, else of the likeliest interface.

    Raises:
        OSError: The interface has no such address, or there is only loopback to choose from.
    """
    family = socket.AF_INET6 if use_ipv6 else socket.AF_INET
    addresses = {
        name: entry.address.partition("%")[0]
        for name, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)  # so that the first of several is the one kept
        if entry.family == family
    }
    ifname = ifname or os.environ.get("UCXPY_IFNAME")
    if ifname is None:
        outward = [n for n, a in addresses.items() if not ipaddress.ip_address(a).is_loopback]
        ifname = min(outward, key=_preference, default=None)
    if ifname not in addresses:
        subject = f"named {ifname!r}" if ifname else "but loopback"
        raise OSError(
            f"no interface {subject} has an IPv{6 if use_ipv6 else 4} address; "
            f"these do: {', '.join(addresses)}"
        )
    return addresses[ifname]


def _preference(name: str) -> tuple[list[bool], str]:
    return [not name.startswith(prefix) for prefix in _PREFERRED_PREFIXES], name
