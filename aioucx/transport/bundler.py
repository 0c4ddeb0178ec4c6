"""Small datagrams of many connections to one address, joined into one UDP payload."""

from typing import Any

from aioucx.transport.link import Address, Link
from aioucx.wire.datagrams import Buffer

MAX_BUNDLE = 15 * 1024  # bytes: Linux charges 16 KiB for this, and more leaves the peer idle


class Bundler:
    """Each datagram states its length, so the receiver needs nothing more to part them again.

    Attributes:
        open: Whether several connections are sending, so that holding a datagram back can pay.
        held: The bundle for each address, with its source.
    """

    __slots__ = ("_link", "held", "now", "open")

    def __init__(self, link: Link) -> None:
        self.open = False
        self.now = 0.0  # when it was opened
        self.held: dict[Address, tuple[bytearray, Any]] = {}
        self._link = link

    def start(self, now: float) -> None:
        self.open, self.now = True, now

    def add(self, datagram: Buffer, address: Address, source: Any, limit: int) -> None:
        """Hold a datagram, in a bundle of at most `limit` bytes."""
        if (held := self.held.get(address)) is not None:
            bundle, its_source = held
            if len(bundle) + len(datagram) <= limit and source == its_source:
                bundle += datagram
                return
            self._link.send(bundle, address, its_source)
        self.held[address] = bytearray(datagram), source

    def flush(self, address: Address) -> None:
        """Send what is held for an address, as something larger is to follow it."""
        if (held := self.held.pop(address, None)) is not None:
            self._link.send(held[0], address, held[1])

    def finish(self) -> None:
        self.open = False
        for address, (bundle, source) in self.held.items():
            self._link.send(bundle, address, source)
        self.held.clear()
