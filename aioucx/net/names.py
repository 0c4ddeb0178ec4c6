"""From hosts and ports, as people give them, to socket addresses.

Python would import the IDNA codec at the first look-up, which fails if no descriptor is left then.
So it is imported here.
"""

import contextlib
import encodings.idna  # noqa: F401
import errno
import ipaddress
import operator
import socket
from typing import Any

from aioucx.errors import ConnectError
from aioucx.transport.link import Address

Candidate = tuple[socket.AddressFamily, Address]
_LINK_LOCAL = ipaddress.IPv6Network("fe80::/10")


def resolve(host: str, port: int) -> list[Candidate]:
    """A host's addresses, IPv4 first. This blocks if it has to look a name up."""
    host, port = _clean(host, port)
    try:
        return _literal(host, port) or _candidates(
            socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        )
    except (OSError, UnicodeError) as error:
        try:  # a resolver that cannot open its files or sockets may only say "not known"
            socket.socket(socket.AF_UNIX).close()
        except OSError as lack:
            raise ConnectError(lack.errno, f"cannot look up {host!r}: {lack.strerror}") from lack
        raise ConnectError(f"unknown host {host!r}: {error}") from error


def literal(host: str, port: int) -> list[Candidate]:
    """A host's addresses, if they take no look-up."""
    return _literal(*_clean(host, port))


def on_any_link(host: str, port: int) -> list[Candidate]:
    """A link-local address that another machine wrote down. For any other host, nothing.

    Its scope names an interface of that machine. So it is tried on each of ours, first on the one
    of the same name.
    """
    host, port = _clean(host, port)
    address, _, scope = host.partition("%")
    if not is_link_local(address):
        return []
    interfaces = sorted(socket.if_nameindex(), key=lambda interface: interface[1] != scope)
    return [(socket.AF_INET6, (address, port, 0, index)) for index, _ in interfaces]


def is_link_local(host: str) -> bool:
    """Whether this is an IPv6 address that means nothing without an interface."""
    with contextlib.suppress(ValueError):
        return ipaddress.IPv6Address(host) in _LINK_LOCAL
    return False


def source_for(candidate: Candidate) -> str:
    """The local address from which the kernel would reach a peer. This sends nothing.

    Raises:
        OSError: It would not. The `strerror` is the whole cause.
    """
    family, address = candidate
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        connect_probe(probe, address)
        return numeric_host(probe.getsockname())


def connect_probe(probe: socket.socket, address: Address) -> None:
    """Connect a UDP socket, which only looks up the route. An error says what it means here."""
    try:
        probe.connect(address)
    except OSError as error:
        if error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH):
            cause = f"no route: {error.strerror}"
        elif error.errno in (errno.EACCES, errno.EPERM):
            cause = f"it is a broadcast address, or this host prohibits it: {error.strerror}"
        elif error.errno != errno.EINVAL:
            raise
        elif is_link_local(address[0]) and not any(address[3:]):
            cause = f"a link-local address needs an interface, as in {address[0]}%eth0"
        else:
            cause = f"its route is a black hole, or does not suit this source: {error.strerror}"
        raise OSError(error.errno, cause) from None


def numeric_host(address: Address) -> str:
    """An address's host as text, with the scope that a link-local one needs."""
    return socket.getnameinfo(address, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0]


def plain_address(address: Address) -> tuple[str, int]:
    """A host and a port, with an IPv4 peer of an IPv6 socket under its own address."""
    host, port = address[:2]
    return host.removeprefix("::ffff:") if "." in host else host, port


def bare(host: str) -> str:
    """Without the spaces around it, or the brackets of an IPv6 address."""
    return host.strip().removeprefix("[").removesuffix("]")


def _clean(host: str, port: int) -> tuple[str, int]:
    if not isinstance(host, str):
        raise TypeError(f"host must be a str, not {type(host).__name__}")
    if not hasattr(port, "__index__"):
        raise TypeError(f"port must be an int, not {type(port).__name__}")
    if not 0 <= port <= 0xFFFF:
        raise ValueError(f"port must be from 0 to 65535, not {port}")
    return bare(host) or "0.0.0.0", operator.index(port)


def _literal(host: str, port: int) -> list[Candidate]:
    if host.lower() in ("localhost", "localhost."):  # both, whatever the hosts file says (RFC 6761)
        return [(socket.AF_INET, ("127.0.0.1", port)), (socket.AF_INET6, ("::1", port, 0, 0))]
    with contextlib.suppress(OSError, UnicodeError):
        flags = socket.AI_NUMERICHOST
        return _candidates(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM, flags=flags))
    return []


def _candidates(infos: list[Any]) -> list[Candidate]:
    distinct = dict.fromkeys((family, address) for family, _, _, _, address in infos)
    return sorted(distinct, key=operator.itemgetter(0))
