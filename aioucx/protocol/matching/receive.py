"""A receive, from its match until the caller has its bytes or has given them back."""

from typing import TYPE_CHECKING

from aioucx.errors import TruncatedError
from aioucx.protocol.matching.arrivals import Arrival, IncomingTransfer, size_of
from aioucx.protocol.operations import Operation
from aioucx.protocol.upcalls import Upcalls
from aioucx.transport.work import MAX_BYTES
from aioucx.wire.frames import AM_DATA_CHANNEL, CHANNEL_MASK

if TYPE_CHECKING:
    from aioucx.protocol.matching.inbox import Inbox
    from aioucx.protocol.matching.matcher import Matcher

COPY_STEP = MAX_BYTES  # bytes copied by one command


class Receive(Operation):
    """It is done when its message is whole, or is known not to fit.

    Attributes:
        data: The message, once `needs_copy` is false. It is part of `buffer` if it fits there.
        tag: The message's tag, once it is matched.
        connection: The one that the message came through, likewise.
        peers: A worker's receive ends when this many connections have ended and are read out.
    """

    __slots__ = (
        "_copied",
        "arrival",
        "buffer",
        "connection",
        "data",
        "inbox",
        "limit",
        "mask",
        "peers",
        "serial",
        "source",
        "tag",
        "wanted",
    )

    def __init__(
        self,
        source: "Inbox | Matcher",
        serial: int,
        tag: int,
        mask: int,
        limit: int,
        buffer: memoryview | None,
    ) -> None:
        self.done = self.needs_copy = False  # as `Operation` does, less a call for each message
        self.error = self.waiter = None
        self.source = source
        self.serial = serial
        self.wanted = tag & mask
        self.mask = mask
        self.limit = limit
        self.buffer = buffer
        self.peers = self.tag = 0
        self.connection: Upcalls | None = None
        self.inbox: Inbox | None = None
        self.arrival: Arrival | None = None
        self.data: bytearray | memoryview | None = None
        self._copied = 0

    @property
    def transfer(self) -> IncomingTransfer | None:
        """That of the matched message, if its bytes come apart from its announcement."""
        payload = None if self.arrival is None else self.arrival[1]
        return payload if isinstance(payload, IncomingTransfer) else None

    def match(self, inbox: "Inbox", arrival: Arrival, size: int) -> None:
        """Take a message. One that came in a single frame finishes the receive."""
        self.inbox, self.arrival, self.connection = inbox, arrival, inbox.connection
        self.tag, payload, _ = arrival
        if type(payload) is not bytearray:
            self.needs_copy = True
            return
        buffer = self.buffer
        if size > self.limit:
            self.needs_copy = True
        elif buffer is None or size > len(buffer):
            self.data = payload
        else:
            buffer[:size] = payload
            self.data = buffer[:size]
        if not self.needs_copy:
            counters = inbox.counters  # `count_received`, less a call
            counters.messages_received += 1
            counters.totals.messages_received += 1
        self.finish()

    def unmatch(self) -> None:
        if self.inbox is not None and not self.needs_copy:
            self.inbox.counters.count_received(-1)
        self.inbox = self.arrival = self.data = self.connection = None
        self.needs_copy, self._copied = False, 0

    def collect(self) -> None:
        """Take a step towards `data` or `error`. After the last there is no way back."""
        inbox, arrival, transfer = self.inbox, self.arrival, self.transfer
        assert inbox is not None and arrival is not None
        size = size_of(arrival)
        if self.error is None and size > self.limit:
            self.error = TruncatedError(inbox.connection.name, size, self.limit, self.tag)
        if self.error is None and transfer is not None:
            if not self._place(transfer):
                return
            if transfer.flags & CHANNEL_MASK != AM_DATA_CHANNEL:  # its header has been counted
                inbox.counters.count_received(1)
        inbox.abandon(arrival)
        self.inbox = self.arrival = self.buffer = None
        self.needs_copy = False

    def evacuate(self) -> bool:
        """Take a step of a long `cancel` ahead of time, and say whether there was one."""
        transfer = self.transfer
        return transfer is not None and transfer.save(COPY_STEP)

    def cancel(self) -> None:
        """Leave everything as if this had never been posted, even if it is done."""
        if self.inbox is None:
            self.source.posted.discard(self)
        else:
            self.inbox.unbind(self)
        self.buffer = None

    def _place(self, transfer: IncomingTransfer) -> bool:
        """Bring the bytes to where they were asked for, and say whether all are there."""
        buffer, size = self.buffer, transfer.size
        if buffer is None or size > len(buffer):
            self.data = transfer.data
            return True
        if transfer.target is None:
            # A copy starts over after a cancellation, and must outrun a short time-out at last.
            start = self._copied
            self._copied = stop = min(start + COPY_STEP * 4**transfer.returns, size)
            buffer[start:stop] = memoryview(transfer.data)[start:stop]
            if stop < size:
                return False
        self.data = buffer[:size]
        return True
