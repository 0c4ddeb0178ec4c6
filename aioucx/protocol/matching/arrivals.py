"""A message whose bytes come apart from its announcement."""

from typing import TYPE_CHECKING

from aioucx.errors import Error
from aioucx.transport.work import MAX_BYTES
from aioucx.wire.frames import DEFERRED, PUSHED, BrokenStreamError

if TYPE_CHECKING:
    from aioucx.protocol.matching.inbox import Inbox
    from aioucx.protocol.matching.receive import Receive


class IncomingTransfer:
    """Collects chunks in a caller's buffer, or in one of its own that grows as they arrive."""

    __slots__ = (
        "answered",
        "arrival",
        "committed",
        "cost",
        "data",
        "error",
        "flags",
        "held",
        "id",
        "inbox",
        "receive",
        "received",
        "returns",
        "set_aside_at",
        "size",
        "stalled",
        "still_looks",
        "target",
        "times_set_aside",
        "withdrawn",
    )

    def __init__(self, inbox: "Inbox", tag: int, serial: int, size: int) -> None:
        self.inbox = inbox
        self.arrival: Arrival = (tag, self, serial)
        self.size = size
        self.id = self.flags = self.received = 0
        self.cost = 0  # the credit that it still holds
        self.answered = True  # whether its RTS needs nothing more from us
        self.stalled = False  # its peer has gone quiet, so a worker's receives pass it over
        self.still_looks = 0  # sweeps in a row that found nothing new from its peer
        self.times_set_aside = 0
        self.set_aside_at = -1  # how much of it had come, the last time
        self.committed = False  # its send has returned, although it is only announced
        self.held = False  # its sender was told to wait for another RTR
        self.returns = 0  # how often a cancelled receive gave it back whole
        self.withdrawn = False
        self.error: Error | None = None  # why it will never be whole
        self.receive: Receive | None = None
        self.data = bytearray()
        self.target: memoryview | None = None

    @property
    def is_whole(self) -> bool:
        return self.answered and self.received == self.size

    @property
    def is_eager(self) -> bool:
        return bool(self.flags & (PUSHED | DEFERRED))

    @property
    def is_coming(self) -> bool:
        """Whether the rest of it will come without any receive."""
        return self.is_eager and self.answered and self.received < self.size

    @property
    def is_fruitless(self) -> bool:
        """Whether it was set aside, and none of it has come since."""
        return self.received == self.set_aside_at

    @property
    def counts_as_sent(self) -> bool:
        """Whether its sender's program may think so."""
        return self.committed or (self.answered and self.is_eager)

    def write(self, chunk: memoryview) -> None:
        end = self.received + len(chunk)
        if end > self.size or not self.answered:
            raise BrokenStreamError("it sent bytes that were not asked for")
        if self.target is None:
            if not self._keep(chunk):
                raise BrokenStreamError(f"there is no memory for a message of {self.size} bytes")
        else:
            self.target[self.received : end] = chunk
        self.received = end

    def borrow(self, buffer: memoryview) -> None:
        """Go on in a caller's buffer, unless too much has come to move it in one loop iteration."""
        if self.received <= MAX_BYTES:
            buffer[: self.received] = self.data
            self.data, self.target = bytearray(), buffer

    def save(self, step: int) -> bool:
        """Do one step of `give_back` ahead of time, if it has more than a few to do."""
        saved = len(self.data)
        if self.target is None or self.received - saved <= 2 * step:
            return False
        return self._keep(self.target[saved : saved + step])

    def give_back(self) -> bool:
        """Leave the caller's buffer, and say whether there was memory to keep what has come."""
        target, self.target = self.target, None
        return target is None or self._keep(target[len(self.data) : self.received])

    def _keep(self, more: memoryview) -> bool:
        try:
            self.data += more
        except MemoryError:
            self.data = bytearray()  # what follows needs memory too
            return False
        return True


Arrival = tuple[int, bytearray | IncomingTransfer, int]
"""A message's tag, its bytes or their transfer, and a serial number that gives its place."""
Whole = tuple[int, bytearray, int]
"""The arrival of a message that came in one frame."""


def size_of(arrival: Arrival) -> int:
    payload = arrival[1]
    return payload.size if isinstance(payload, IncomingTransfer) else len(payload)
