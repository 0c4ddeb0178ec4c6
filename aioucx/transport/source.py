"""What the sending half of the stream takes its bytes from."""

from aioucx.wire.datagrams import Buffer


class Source:
    """The base of the outboxes. It is no `Protocol`, so that compiled code can call it directly.

    Attributes:
        backlog: How many bytes are ready.
        overhead: How many more a datagram may need to take them all.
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
        """The whole backlog, if it is only messages that nobody waits on."""
        raise NotImplementedError

    def handle_acked(self, offset: int) -> None:
        self.acked = offset
