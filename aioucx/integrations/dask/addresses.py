"""From Dask's addresses to IP addresses, and back."""

import asyncio
import ipaddress
import socket

from distributed.comm.addressing import unparse_host_port
from distributed.utils import ensure_ip

PREFIX = "aioucx://"


def format_address(host: str, port: int) -> str:
    return PREFIX + unparse_host_port(host, port)


async def resolve(host: str) -> str:
    """The IP address that Dask itself would choose for a host."""
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return str(await asyncio.to_thread(ensure_ip, host))


def route(ip: str, port: int) -> tuple[str, str]:
    """The source and destination of a datagram sent there. Asking the kernel sends nothing."""
    with socket.socket(
        socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM
    ) as probe:
        probe.connect((ip, port))
        return probe.getsockname()[0], probe.getpeername()[0]
