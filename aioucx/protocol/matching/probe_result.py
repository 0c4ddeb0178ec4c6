"""A message that was seen but not received."""

from aioucx.errors import WithdrawnError
from aioucx.protocol.matching.arrivals import Arrival, size_of
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.matching.receive import Receive


class ProbeResult:
    """What a probe found. If it is claimed, only its own `recv` can match it."""

    __slots__ = ("_inbox", "connection", "size", "tag")

    def __init__(self, inbox: Inbox, arrival: Arrival, claim: bool) -> None:
        self.tag = arrival[0]
        self.size = size_of(arrival)
        self.connection = inbox.connection
        self._inbox: Inbox | None = None
        if claim:
            end = WithdrawnError("the message was already received, or its sender withdrew it")
            self._inbox = inbox.receiver.claim(inbox, arrival, end)

    @property
    def is_claimed(self) -> bool:
        return self._inbox is not None

    def recv(self, limit: int, buffer: memoryview | None) -> Receive:
        assert self._inbox is not None
        return self._inbox.recv(0, 0, limit, buffer)

    def drop(self) -> None:
        """End the claim. The message keeps its credit until then, and is dropped if unread."""
        if self._inbox is not None:
            self._inbox.receiver.end_claim(self._inbox)
