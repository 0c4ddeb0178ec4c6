"""Takes one peer's messages in: charges for them, fetches announced ones, and fills the inboxes."""

from collections import OrderedDict
from collections.abc import Callable

from aioucx.errors import Error, WithdrawnError
from aioucx.protocol.flow import MESSAGE_OVERHEAD, SLOTS, Account, unexpected_frame
from aioucx.protocol.inbound import Arrival, Inbound, Whole
from aioucx.protocol.inbox import Inbox
from aioucx.protocol.matcher import Matcher
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.reader import FrameReader
from aioucx.wire.frames import (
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


class Receiver:
    """One epoch's incoming messages."""

    __slots__ = (
        "_claims",
        "_deferred",
        "_discarded",
        "_end",
        "_inboxes",
        "_matcher",
        "_outbox",
        "_reader",
        "_slots",
        "_transfers",
        "account",
        "owner",
        "stalled",
        "tags",
    )

    def __init__(
        self, account: Account, outbox: Outbox, reader: FrameReader, matcher: Matcher, owner: object
    ) -> None:
        self.account = account
        self.owner = owner  # tells a worker's receive whose message it got
        self.stalled: list[Inbound] = []
        self.tags = Inbox(self, matcher, shared=True)
        self._outbox = outbox
        self._reader = reader
        self._matcher = matcher
        self._inboxes = {TAG_CHANNEL: self.tags}
        self._claims: set[Inbox] = set()
        self._transfers: dict[int, Inbound] = {}  # until they are whole
        self._deferred: OrderedDict[Inbound, None] = OrderedDict()  # waiting for room
        self._slots = SLOTS
        self._end: Error | None = None
        self._discarded = False
        account.pull = self._pull_deferred

    @property
    def progress(self) -> int:
        return self._reader.offset

    @property
    def has_unread(self) -> bool:
        return any(inbox.queue for inbox in self._inboxes.values())

    def inbox(self, channel: int) -> Inbox:
        inbox = self._inboxes.get(channel)
        if inbox is None:
            if channel not in CHANNELS:
                raise unexpected_frame(channel)
            inbox = self._inboxes[channel] = Inbox(self, self._matcher)
            if self._end is not None:
                (inbox.discard if self._discarded else inbox.finish)(self._end)
        return inbox

    def claim(self, inbox: Inbox, arrival: Arrival) -> Inbox:
        """Move a queued message to an inbox of its own, where no other receive finds it."""
        own = Inbox(self, self._matcher)
        inbox.queue.remove(arrival)
        own.queue.extend([arrival])
        own.finish(WithdrawnError("the message was already received, or its sender withdrew it"))
        if isinstance(arrival[1], Inbound):
            arrival[1].inbox = own
        self._claims.add(own)
        return own

    def end_claim(self, own: Inbox) -> None:
        """Forget a claim, and drop its message if that is still unread."""
        self._claims.discard(own)
        if own.end is not None:
            own.discard(own.end)

    def handle_messages(self, batch: list[Whole], size: int) -> None:
        if self.account.admit_batch(size + len(batch) * MESSAGE_OVERHEAD):
            self.tags.deliver(batch)
        else:
            for tag, data, serial in batch:
                self.handle_eager(EAGER | TAG_CHANNEL, tag, data, serial)

    def handle_eager(self, code: int, tag: int, data: bytearray, serial: int) -> None:
        inbox = self.inbox(code & CHANNEL_MASK)
        if self._admit(inbox, code, tag, len(data) + MESSAGE_OVERHEAD):
            inbox.deliver([(tag, data, serial)])

    def handle_rts(self, code: int, tag: int, body: bytearray, serial: int) -> None:
        inbox = self.inbox(code & CHANNEL_MASK)
        transfer_id, size = unpack_body(ANNOUNCEMENT, body)
        if transfer_id in self._transfers or (code & SLOT and (code & PUSHED or not self._slots)):
            raise BrokenStreamError("an announcement repeats an id, or has no slot")
        cost = 0 if code & SLOT else MESSAGE_OVERHEAD + (size if code & PUSHED else 0)
        if not self._admit(inbox, code, tag, cost):
            return
        if code & SLOT:
            self._slots -= 1
        inbound = self._transfers[transfer_id] = Inbound(inbox, tag, serial, size)
        inbound.id, inbound.flags, inbound.cost = transfer_id, code, cost
        inbound.answered = bool(code & PUSHED)
        if code & DEFERRED:
            self._deferred[inbound] = None
        inbox.deliver([inbound.arrival])
        if code & (DEFERRED | SLOT):  # either way the sender was out of room
            self.account.handle_demand(MESSAGE_OVERHEAD + (size if code & DEFERRED else 0))

    def handle_chunk(self, transfer_id: int, chunk: memoryview) -> None:
        if (inbound := self._transfers.get(transfer_id)) is not None:
            inbound.write(chunk)
            self._check_whole(inbound)

    def handle_withdraw(self, transfer_id: int) -> None:
        # Even if the frame is refused: a receive may wait for these bytes. A repeat finds nothing.
        self.account.admit(flags=0, cost=0, expected=True)
        if inbound := self._transfers.get(transfer_id):
            self.drop(inbound)
            inbound.inbox.withdraw(inbound)

    def revive(self) -> None:
        """The peer has moved, so what was set aside is for the worker's receives again."""
        while self.stalled:
            self.stalled.pop().stalled = False
        self._matcher.rematch()

    def unqueue(self, inbound: Inbound) -> None:
        self._deferred.pop(inbound, None)
        cost, inbound.cost = inbound.cost, 0
        if cost:
            self.account.release(cost)

    def fetch(self, inbound: Inbound) -> None:
        if inbound.held:
            inbound.held = False
            self._outbox.write_control(RTR, inbound.id)
        self._answer(inbound, RTR)
        self._check_whole(inbound)

    def hold(self, inbound: Inbound) -> None:
        inbound.stalled = True
        self.stalled.append(inbound)
        if not inbound.is_eager:
            inbound.held = True
            self._outbox.write_control(HOLD, inbound.id)

    def drop(self, inbound: Inbound) -> None:
        if self._transfers.pop(inbound.id, None) is not None:
            self._deferred.pop(inbound, None)
            if inbound.held and self._end is None:
                self._outbox.write_control(DECLINE, inbound.id)
            self._answer(inbound, DECLINE)

    def finish(self, end: Error) -> None:
        """Nothing more will come. What is whole stays readable."""
        self._end = self._end or end
        self.account.close()
        for inbox in self._claims:
            inbox.end = end
        # The sender thinks an eager message sent, so its loss must not pass for a mere gap.
        self._withdraw_all(lambda inbound: end if inbound.answered and inbound.is_eager else None)
        for inbox in self._inboxes.values():
            inbox.finish(end)

    def discard(self, end: Error) -> None:
        """Drop what is unread, and whatever still comes."""
        self._end, self._discarded = end, True
        self._deferred.clear()
        for inbound in self._transfers.values():
            inbound.answered = True  # the STOP frame, or the epoch's end, answers them all
        for inbox in [*self._inboxes.values(), *self._claims]:
            inbox.discard(end)
        self._claims.clear()
        self._withdraw_all(lambda _: end)

    def _withdraw_all(self, error_for: Callable[[Inbound], Error | None]) -> None:
        self._deferred.clear()
        while self._transfers:
            _, inbound = self._transfers.popitem()  # the newest first, so none is matched again
            inbound.inbox.withdraw(inbound, error_for(inbound))
        if self.stalled:
            self.revive()

    def _admit(self, inbox: Inbox, code: int, tag: int, cost: int) -> bool:
        return self.account.admit(code, cost, self._discarded or bool(inbox.receive_for(tag)))

    def _answer(self, inbound: Inbound, kind: int) -> None:
        if not inbound.answered:
            inbound.answered = True
            if inbound.flags & SLOT:
                self._slots += 1
            if self._end is None:
                self._outbox.write_control(kind | inbound.flags & SLOT, inbound.id)

    def _check_whole(self, inbound: Inbound) -> None:
        if inbound.received == inbound.size:
            self._transfers.pop(inbound.id, None)
            inbound.inbox.complete(inbound)

    def _pull_deferred(self) -> int:
        while self._deferred:
            inbound = next(iter(self._deferred))
            cost = inbound.size + MESSAGE_OVERHEAD - inbound.cost
            if cost and not self.account.reserve(cost):
                return cost
            del self._deferred[inbound]
            inbound.cost += cost
            self.fetch(inbound)
        return 0
