"""Where the stream takes its bytes from, and where it puts them.

These are base classes and not `Protocol`s, so that compiled code can call them directly.
"""

from aioucx.wire.datagrams import Buffer


class Source:
    """The base of the outboxes.

    Attributes:
        backlog: How many bytes are ready.
        overhead: How many more a datagram may need to take them all. No offset counts those.
        pulled: How many were taken so far.
        acked: How many have arrived.
        awaited: Somebody waits for the ACK of the stream up to this offset.
        urgent: Control frames are among them.
        expects_bulk: An announcement is among them, so a lease will be needed.
    """

    __slots__ = ("acked", "awaited", "backlog", "expects_bulk", "overhead", "pulled", "urgent")

    def __init__(self) -> None:
        self.backlog = self.overhead = self.pulled = self.acked = self.awaited = 0
        self.urgent = self.expects_bulk = False

    def pull(self, limit: int) -> list[Buffer]:
        """The next bytes, up to `limit` of them."""
        raise NotImplementedError

    def pull_lone(self) -> bytearray | None:
        """The whole backlog, if it is messages that nobody waits on, and any control frames."""
        raise NotImplementedError

    def handle_acked(self, offset: int) -> None:
        self.acked = offset


class Sink:
    """The base of the readers."""

    __slots__ = ()

    def feed(self, data: bytearray, start: int, end: int) -> None:
        """Take the next bytes of the stream, which are only lent."""
        raise NotImplementedError
