"""What the transport needs of a network, be it a socket or a simulation."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any, Protocol

from aioucx.wire.datagrams import Buffer

Address = tuple[Any, ...]
"""A socket address: a host and a port, and for IPv6 two numbers more."""


def format_address(address: Address) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True, slots=True)
class Route:
    """The way to one peer."""

    address: Address
    local_host: str
    mtu: int
    overhead: int  # the IP and UDP headers
    same_host: bool
    source: Any = None  # how the link pins our address, if it must


class Link(Protocol):
    """Sends datagrams. It never raises or waits: what cannot be sent is lost, and recovered."""

    @property
    def drained(self) -> bool:
        """Whether the last look at the socket left it empty."""

    @property
    def unsent(self) -> Sized:
        """What it keeps because the send buffer is full. Senders wait while there is any."""

    def send_unsent(self) -> None:
        """Send as much of that as the socket takes."""

    def route(self, address: Address, source: Any) -> Route:
        """The way to a peer whose datagram came with `source`. `None` picks a new source."""

    def send(self, datagram: Buffer, address: Address, source: Any) -> None: ...

    def send_parts(self, parts: Sequence[Buffer], address: Address, source: Any) -> None:
        """Send one datagram that lies in several buffers."""

    def send_train(self, train: bytearray, stride: int, address: Address, source: Any) -> None:
        """Send every `stride` bytes as a datagram."""
