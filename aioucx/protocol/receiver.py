"""Takes one peer's messages in: charges for them, fetches announced ones, and fills the inboxes."""

from collections import OrderedDict
from collections.abc import Callable

from aioucx.errors import Error, PeerLostError
from aioucx.protocol.flow import MAX_CREDIT, MESSAGE_OVERHEAD, ReceiveCredit, unexpected_frame
from aioucx.protocol.matching.arrivals import Arrival, IncomingTransfer, Whole
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.matching.matcher import Matcher
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.reader import FrameHandler, FrameReader, MessageHandler
from aioucx.protocol.upcalls import Upcalls
from aioucx.wire.frames import (
    AM_DATA_CHANNEL,
    ANNOUNCEMENT,
    CHANNEL_MASK,
    CHANNELS,
    DECLINE,
    DEFERRED,
    EAGER,
    HOLD,
    PUSHED,
    RTR,
    SLOT,
    TAG_CHANNEL,
    BrokenStreamError,
    unpack_body,
)


class Receiver(MessageHandler):
    """One epoch's incoming messages."""

    __slots__ = (
        "_claims",
        "_counters",
        "_deferred",
        "_discarded",
        "_end",
        "_eof",
        "_matcher",
        "_others",
        "_outbox",
        "_transfers",
        "connection",
        "credit",
        "reader",
        "stalled",
        "tags",
    )

    def __init__(
        self,
        credit: ReceiveCredit,
        outbox: Outbox,
        frames: FrameHandler,
        matcher: Matcher,
        connection: Upcalls,
    ) -> None:
        self.credit = credit
        self.connection = connection
        self.reader = FrameReader(self, frames)
        self._counters = connection.counters
        self.stalled: list[IncomingTransfer] | None = None
        self.tags = Inbox(self, matcher, shared=True)
        self._outbox = outbox
        self._matcher = matcher
        self._others: dict[int, Inbox] | None = None  # of the other channels, once they are used
        self._claims: dict[Inbox, None] | None = None
        self._transfers: dict[int, IncomingTransfer] = {}  # until they are whole
        self._deferred: OrderedDict[IncomingTransfer, None] | None = None  # waiting for credit
        self._end: Error | None = None
        self._eof: Error | None = None
        self._discarded = False
        credit.pull = self._pull_deferred

    @property
    def _inboxes(self) -> dict[int, Inbox]:
        return {TAG_CHANNEL: self.tags, **(self._others or {})}

    @property
    def progress(self) -> int:
        return self.reader.offset

    @property
    def has_unread(self) -> bool:
        return any(inbox.queue for inbox in self._inboxes.values())

    @property
    def has_eof(self) -> bool:
        """Whether no new message will come."""
        return self._eof is not None or self._end is not None

    @property
    def dropped(self) -> int:
        """How many unread messages were discarded."""
        inboxes = self._inboxes.items()
        return sum(inbox.dropped for channel, inbox in inboxes if channel != AM_DATA_CHANNEL)

    @property
    def has_transfers(self) -> bool:
        return bool(self._transfers)

    def has_unread_on(self, channel: int) -> bool:
        inbox = self.find_inbox(channel)
        return inbox is not None and bool(inbox.queue)

    def find_inbox(self, channel: int) -> Inbox | None:
        """That of a channel, if it has been used."""
        if channel == TAG_CHANNEL:
            return self.tags
        return None if self._others is None else self._others.get(channel)

    def inbox(self, channel: int) -> Inbox:
        inbox = self.find_inbox(channel)
        if inbox is None:
            if channel not in CHANNELS:
                raise unexpected_frame(channel)
            self._others = self._others or {}
            inbox = self._others[channel] = Inbox(self, self._matcher)
            if self._end is not None:
                (inbox.discard if self._discarded else inbox.finish)(self._end)
            elif self._eof is not None:
                inbox.finish(self._eof)
        return inbox

    def claim(self, inbox: Inbox, arrival: Arrival, end: Error) -> Inbox:
        """Move a queued message to an inbox of its own, where no other receive finds it."""
        own = Inbox(self, self._matcher)
        inbox.queue.remove(arrival)
        own.queue.extend([arrival])
        own.finish(end)
        self._matcher.forget_if_empty(inbox)
        if isinstance(arrival[1], IncomingTransfer):
            arrival[1].inbox = own
        self._claims = self._claims or {}
        self._claims[own] = None
        return own

    def end_claim(self, own: Inbox) -> None:
        """Forget a claim, and drop its message if that is still unread."""
        self.forget_claim(own)
        if own.end is not None:
            own.discard(own.end)

    def forget_claim(self, own: Inbox) -> None:
        if self._claims is not None:
            self._claims.pop(own, None)

    def handle_message(self, message: Whole, size: int) -> None:
        """A request or a reply goes straight to a receive that waits."""
        tags = self.tags
        receive = tags.receive_for(message[0])
        if receive is None or not self.credit.admit_expected(size + MESSAGE_OVERHEAD):
            self.handle_messages([message], size)
            return
        (tags.posted if receive.source is tags else self._matcher.posted).discard(receive)
        receive.match(tags, message, size)
        counters = self._counters  # `count_arrived`, less a call
        counters.bytes_received += size
        counters.totals.bytes_received += size

    def handle_messages(self, batch: list[Whole], size: int) -> None:
        if self.credit.admit_batch(size + len(batch) * MESSAGE_OVERHEAD):
            self._counters.count_arrived(size)
            self.tags.deliver(batch)
        else:
            for tag, data, serial in batch:
                self.handle_eager(EAGER | TAG_CHANNEL, tag, data, serial)

    def handle_eager(self, code: int, tag: int, data: bytearray, serial: int) -> None:
        inbox = self.inbox(code & CHANNEL_MASK)
        if self._admit(inbox, code, tag, len(data) + MESSAGE_OVERHEAD):
            self._counters.count_arrived(len(data))
            inbox.deliver([(tag, data, serial)])

    def handle_rts(self, code: int, tag: int, body: bytearray, serial: int) -> None:
        inbox = self.inbox(code & CHANNEL_MASK)
        transfer_id, size = unpack_body(ANNOUNCEMENT, body)
        if transfer_id in self._transfers or (code & SLOT and code & PUSHED):
            raise BrokenStreamError("an announcement repeats an id, or is not paid for")
        cost = (
            0 if code & SLOT else MESSAGE_OVERHEAD + (min(size, MAX_CREDIT) if code & PUSHED else 0)
        )
        if not self._admit(inbox, code, tag, cost):
            return
        transfer = self._transfers[transfer_id] = IncomingTransfer(inbox, tag, serial, size)
        transfer.id, transfer.flags, transfer.cost = transfer_id, code, cost
        transfer.answered = bool(code & PUSHED)
        if code & DEFERRED:
            self._deferred = self._deferred or OrderedDict()
            self._deferred[transfer] = None
        inbox.deliver([transfer.arrival])
        if code & (DEFERRED | SLOT):  # either way the sender was out of room
            cost = MESSAGE_OVERHEAD + (size if code & DEFERRED else 0)
            self.credit.handle_demand(cost, self.connection.has_long_path)

    def handle_chunk(self, transfer_id: int, chunk: memoryview) -> None:
        if (transfer := self._transfers.get(transfer_id)) is not None:
            transfer.write(chunk)
            self._check_whole(transfer)

    def handle_withdraw(self, transfer_id: int) -> None:
        # Even if the frame is refused: a receive may wait for these bytes. A repeat finds nothing.
        self.credit.admit(flags=0, cost=0, expected=True)
        if transfer := self._transfers.get(transfer_id):
            self.drop(transfer)
            transfer.inbox.withdraw(transfer)

    def handle_commit(self, transfer_id: int) -> None:
        self.credit.admit(flags=0, cost=0, expected=True)
        if transfer := self._transfers.get(transfer_id):
            transfer.committed = True

    def revive(self) -> None:
        """The peer has moved, so what was set aside is for the worker's receives again."""
        while self.stalled:
            self.stalled.pop().stalled = False
        self._matcher.rematch()

    def unqueue(self, transfer: IncomingTransfer) -> None:
        self._undefer(transfer)
        cost, transfer.cost = transfer.cost, 0
        if cost:
            self.credit.release(cost)

    def fetch(self, transfer: IncomingTransfer) -> None:
        if transfer.held:
            transfer.held = False
            self._outbox.write_control(RTR, transfer.id)
        self._answer(transfer, RTR)
        self._check_whole(transfer)

    def hold(self, transfer: IncomingTransfer) -> None:
        transfer.stalled = True
        self.stalled = self.stalled or []
        self.stalled.append(transfer)
        if not transfer.is_eager:
            transfer.held = True
            self._outbox.write_control(HOLD, transfer.id)

    def drop(self, transfer: IncomingTransfer) -> None:
        if self._transfers.pop(transfer.id, None) is not None:
            self._undefer(transfer)
            if transfer.held and self._end is None:
                self._outbox.write_control(DECLINE, transfer.id)
            self._answer(transfer, DECLINE)

    def handle_eof(self, end: Error) -> None:
        """No new message will come. Those announced can still be fetched."""
        self._eof = end
        for inbox in self._inboxes.values():
            inbox.finish(end)

    def finish(self, end: Error) -> None:
        """Nothing more will come. What is whole stays readable."""
        self._end = self._end or end
        self.credit.close()
        for inbox in self._claims or ():
            inbox.end = end
        if self._eof is not None and self._transfers and isinstance(end, PeerLostError):
            for inbox in self._inboxes.values():  # what came before the EOF is not all here
                inbox.end = end
        # The loss of a message that counts as sent must not pass for a mere gap.
        self._withdraw_all(lambda transfer: end if transfer.counts_as_sent else None)
        for inbox in self._inboxes.values():
            inbox.finish(end)

    def discard(self, end: Error) -> None:
        """Drop what is unread, and whatever still comes."""
        self._end, self._discarded = end, True
        self._deferred = None
        for transfer in self._transfers.values():
            transfer.answered = True  # the STOP frame, or the epoch's end, answers them all
        for inbox in [*self._inboxes.values(), *(self._claims or ())]:
            inbox.discard(end)
        self._claims = None
        self._withdraw_all(lambda _: end)

    def _withdraw_all(self, error_for: Callable[[IncomingTransfer], Error | None]) -> None:
        self._deferred = None
        while self._transfers:
            _, transfer = self._transfers.popitem()  # the newest first, so none is matched again
            transfer.inbox.withdraw(transfer, error_for(transfer))
        if self.stalled:
            self.revive()

    def _undefer(self, transfer: IncomingTransfer) -> None:
        if self._deferred is not None:
            self._deferred.pop(transfer, None)
            self._deferred = self._deferred or None

    def _admit(self, inbox: Inbox, code: int, tag: int, cost: int) -> bool:
        return self.credit.admit(code, cost, self._discarded or bool(inbox.receive_for(tag)))

    def _answer(self, transfer: IncomingTransfer, kind: int) -> None:
        if not transfer.answered:
            transfer.answered = True
            if transfer.flags & SLOT:
                kind |= self.credit.return_slot(transfer.flags)
            if self._end is None:
                self._outbox.write_control(kind, transfer.id)

    def _check_whole(self, transfer: IncomingTransfer) -> None:
        if transfer.received == transfer.size:
            self._transfers.pop(transfer.id, None)
            transfer.inbox.complete(transfer)

    def _pull_deferred(self) -> int:
        while self._deferred:
            transfer = next(iter(self._deferred))
            cost = transfer.size + MESSAGE_OVERHEAD - transfer.cost
            if cost and not self.credit.reserve(cost):
                return cost
            self._undefer(transfer)
            transfer.cost += cost
            self.fetch(transfer)
        return 0
