"""Sends messages: eagerly while there is room, and otherwise by announcing them."""

from collections import OrderedDict
from functools import partial

from aioucx.errors import Error
from aioucx.protocol.flow import MESSAGE_OVERHEAD, SendCredit
from aioucx.protocol.operations import Operation, PendingWork
from aioucx.protocol.outbox import Outbox, OutgoingTransfer
from aioucx.protocol.selection import Selection
from aioucx.stats import Counters
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import (
    ANNOUNCEMENT,
    CHUNK,
    DEFERRED,
    EAGER,
    FRAME,
    FRAME_SIZE,
    MAX_BODY,
    PUSHED,
    RTS,
    WITHDRAW,
    copy_of,
)

MAX_QUEUED = 512 * 1024  # bytes of small messages that wait for the transport, before `send` does
MAX_COPIED = 4 * 1024 * 1024  # bytes of large eager messages that are not yet acknowledged
_pack = FRAME.pack


class Send(Operation):
    """A message that could not simply be queued. It is done when its buffers may be reused."""

    __slots__ = ("channel", "counted", "id", "parts", "rendezvous", "size", "tag", "transfer")

    def __init__(
        self, channel: int, tag: int, parts: list[Buffer], rendezvous: bool | None = None
    ) -> None:
        super().__init__()
        self.channel = channel
        self.tag = tag
        self.parts = parts
        self.size = sum(map(len, parts))
        self.rendezvous = rendezvous  # `None` leaves it to the table
        self.counted = True  # false for the second half of what the user sees as one message
        self.id = 0
        self.transfer: OutgoingTransfer | None = None

    def finish(self, error: Error | None = None) -> None:
        self.parts = []
        super().finish(error)


class Sender:
    """One epoch's outgoing messages, which start in the order in which they were given."""

    __slots__ = (
        "_announced",
        "_copied",
        "_counters",
        "_credit",
        "_inline_end",
        "_outbox",
        "_pending",
        "_selection",
        "copies",
        "refusal",
        "waiting",
    )

    def __init__(
        self,
        outbox: Outbox,
        credit: SendCredit,
        pending: PendingWork,
        selection: Selection,
        counters: Counters,
    ) -> None:
        self.waiting: OrderedDict[Send, None] = OrderedDict()
        self.refusal: Error | None = None  # why no new message is taken
        self.copies = PendingWork()  # large eager messages, until they are acknowledged
        self._outbox = outbox
        self._credit = credit
        self._pending = pending
        self._selection = selection
        self._counters = counters
        self._inline_end = min(selection.first_rendezvous, MAX_BODY + 1)
        self._announced: dict[int, Send] = {}  # until they are done
        self._copied = 0

    def send_inline(self, channel: int, tag: int, data: Buffer) -> int:
        """Queue a small message and return the backlog, or 0 if something stands in its way.

        This is `start` for the common case, flattened because it sets the message rate. The
        caller wakes the transport.
        """
        size = len(data)
        credit, outbox = self._credit, self._outbox
        available = credit.available - size - MESSAGE_OVERHEAD
        backlog = outbox.backlog + FRAME_SIZE + size
        if available < 0 or size >= self._inline_end or self.waiting or backlog > MAX_QUEUED:
            return 0
        messages = outbox.messages
        messages += _pack(EAGER | channel, size, tag)
        messages += data
        outbox.backlog = backlog
        credit.available = available
        self._counters["eager_sends"] += 1
        return backlog

    def start(self, send: Send) -> None:
        if self.refusal is not None:
            send.finish(self.refusal)
            return
        if send.rendezvous is None:
            send.rendezvous = self._selection.is_rendezvous(send.size)
        send.id = self._pending.enter()
        self.waiting[send] = None
        self.start_waiting()

    def start_waiting(self) -> bool:
        """Start the waiting sends that can, and say whether any could."""
        started = False
        while self.waiting and self._outbox.queued < MAX_QUEUED:
            send = next(iter(self.waiting))
            if not self._try(send):
                break
            del self.waiting[send]
            self._counters["rndv_sends" if send.rendezvous else "eager_sends"] += send.counted
            started = True
        return started

    def handle_answer(self, transfer_id: int, wanted: bool) -> None:
        """Take an RTR or a DECLINE. One for a withdrawn message finds nothing."""
        send = self._announced.get(transfer_id)
        if send is None or send.transfer is not None:
            return
        if not wanted:
            self._complete(send)
        elif send.rendezvous:
            send.transfer = OutgoingTransfer(
                CHUNK, send.id, send.parts, partial(self._complete, send)
            )
            self._outbox.add_transfer(send.transfer)
        else:
            del self._announced[send.id]
            self._push(send)

    def handle_hold(self, transfer_id: int) -> bool:
        """Make the rest of a rendezvous wait for another answer. Say whether that stopped it."""
        send = self._announced.get(transfer_id)
        if send is None or send.transfer is None or not send.transfer.remaining:
            return False
        send.parts = [*reversed(send.transfer.parts)]
        self._outbox.remove_transfer(send.transfer)
        send.transfer = None
        return True

    def cancel(self, send: Send, error: Error | None = None) -> None:
        """Withdraw a message, unless all of it has left. Chunks in flight still need a copy."""
        if send.done:
            return
        if send in self.waiting:
            del self.waiting[send]
            self._outbox.wake()
        elif send.transfer is None or send.transfer.remaining:
            if send.transfer is not None:
                self._outbox.remove_transfer(send.transfer)
            self._credit.write(_pack(WITHDRAW, 0, send.id))
        else:
            send.finish(error)
            return
        self._complete(send, error)

    def refuse_new(self, error: Error) -> None:
        self.refusal = self.refusal or error
        self._inline_end = 0

    @property
    def unmatched(self) -> list[Send]:
        return [*self.waiting, *(s for s in self._announced.values() if s.transfer is None)]

    def fail_unmatched(self, error: Error) -> None:
        """The peer receives no more."""
        self.refuse_new(error)
        unmatched = self.unmatched
        self.waiting.clear()
        for send in unmatched:
            self._complete(send, error)

    def withdraw_pending(self, error: Error) -> None:
        for send in [*self.waiting, *self._announced.values()]:
            self.cancel(send, error)

    def fail(self, error: Error) -> None:
        """The epoch is over."""
        self.refusal, self._inline_end = error, 0
        for send in [*self.waiting, *self._announced.values()]:
            send.finish(error)
        self.waiting.clear()
        self._announced.clear()

    def _try(self, send: Send) -> bool:
        if not send.rendezvous:
            if send.size > MAX_BODY and self._copied >= MAX_COPIED:
                return False
            if (flags := self._credit.pay(send.size + MESSAGE_OVERHEAD)) is not None:
                if send.size > MAX_BODY:
                    self._announce(send, flags | PUSHED)
                    self._push(send)
                else:
                    header = _pack(EAGER | send.channel | flags, send.size, send.tag)
                    self._credit.write(copy_of((header, *send.parts)))
                    self._complete(send)
                return True
        if (flags := self._credit.pay_announcement()) is None:
            return False
        if not send.rendezvous:
            flags |= DEFERRED
            self._counters["deferred_sends"] += send.counted
        self._announced[send.id] = send
        self._announce(send, flags)
        return True

    def _announce(self, send: Send, flags: int) -> None:
        header = _pack(RTS | send.channel | flags, ANNOUNCEMENT.size, send.tag)
        self._credit.write(header + ANNOUNCEMENT.pack(send.id, send.size))
        self._outbox.expects_bulk = True

    def _push(self, send: Send) -> None:
        """Send an eager message's chunks from a copy, so that its caller need not wait."""
        copy = copy_of(send.parts)
        self._copied += send.size
        on_acked = partial(self._handle_pushed, send.id, self.copies.enter(), send.size)
        send.finish()
        self._outbox.add_transfer(OutgoingTransfer(CHUNK, send.id, [copy], on_acked))

    def _handle_pushed(self, transfer_id: int, copy_id: int, size: int) -> None:
        self._copied -= size
        self.copies.retire(copy_id)
        self._pending.retire(transfer_id)

    def _complete(self, send: Send, error: Error | None = None) -> None:
        self._announced.pop(send.id, None)
        send.finish(error)
        self._pending.retire(send.id)
