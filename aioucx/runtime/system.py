"""All that a worker takes from the world. A simulation gives it another."""

import secrets
import socket
import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from aioucx.config import Config
from aioucx.engine import Address, Origin
from aioucx.errors import UnsupportedError
from aioucx.net import names
from aioucx.net.names import Candidate
from aioucx.net.udp import UdpSocket

if TYPE_CHECKING:
    from aioucx.runtime.driver import Driver


class System:
    """The real one.

    Attributes:
        clock: Gives seconds, and never goes back.
        is_real: Whether time passes by itself, so that polling, threads and exit hooks make sense.
    """

    is_real = True

    def __init__(self) -> None:
        self.clock: Callable[[], float] = time.monotonic

    def random_bytes(self, count: int) -> bytes:
        return secrets.token_bytes(count)

    def bind(self, candidate: Candidate, config: Config) -> UdpSocket:
        """Raises `OSError`."""
        return UdpSocket(*candidate, config.socket_buffer, config.plain_socket)

    def bind_shared(self, candidate: Candidate, config: Config) -> UdpSocket:
        """As `bind`, to a port that other workers of this user may have too."""
        if sys.platform != "linux" or not self.is_real:
            raise UnsupportedError("reuse_port works only on Linux, and not in a simulation")
        from aioucx.net.shared import SharedSocket

        return SharedSocket(*candidate, config.socket_buffer, config.plain_socket)

    def resolve(self, host: str, port: int) -> list[Candidate]:
        """A host's addresses, IPv4 first. It may block, and raises `ConnectError`."""
        return names.resolve(host, port)

    def source_for(self, candidate: Candidate) -> str:
        """The local address from which a peer is reached. Raises `OSError`."""
        return names.source_for(candidate)

    def identify(self, udp: UdpSocket, address: Address, source: Any) -> Origin:
        """Whose socket gets what `udp` sends to an address."""
        return udp.identify(address, source)

    def host_name(self) -> str:
        return socket.gethostname()

    def handle_started(self, driver: "Driver") -> None:
        """A worker now runs on a socket from `bind`."""


current = ContextVar("aioucx_system", default=System())  # noqa: B039  # it has no state
"""The one that new workers get."""
