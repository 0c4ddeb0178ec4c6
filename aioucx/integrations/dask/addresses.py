"""From Dask's addresses to IP addresses, and back."""

import asyncio
import ipaddress
import socket

from distributed.comm.addressing import unparse_host_port

PREFIX = "aioucx://"


def format_address(host: str, port: int) -> str:
    return PREFIX + unparse_host_port(host, port)


async def resolve(host: str) -> list[str]:
    """A host's IP addresses, IPv4 first, as Dask prefers."""
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(host or "0.0.0.0", None, type=socket.SOCK_DGRAM)
    return sorted(dict.fromkeys(str(info[4][0]) for info in found), key=lambda ip: ":" in ip)


def route(ip: str, port: int) -> tuple[str, str]:
    """The source and destination of a datagram sent there. Asking the kernel sends nothing."""
    with socket.socket(
        socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM
    ) as probe:
        probe.connect((ip, port))
        return probe.getsockname()[0], probe.getpeername()[0]
