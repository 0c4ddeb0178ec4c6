"""Sends messages: whole while the credit and the queue allow, and otherwise by announcing them."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from aioucx.counters import Counters
from aioucx.errors import Error
from aioucx.protocol.detached import DetachedSends
from aioucx.protocol.flow import MESSAGE_OVERHEAD, SendCredit
from aioucx.protocol.operations import Operation, PendingWork
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.selection import Selection
from aioucx.protocol.transfers import OutgoingTransfer
from aioucx.wire import codec
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import (
    AM_CHANNEL,
    AM_DATA_CHANNEL,
    ANNOUNCEMENT,
    CHUNK,
    COMMIT,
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

QUEUE_TIME = 0.01  # seconds of the link that whole messages may queue for, within these bounds:
MIN_QUEUED = 64 * 1024  # bytes
MAX_QUEUED = 512 * 1024
SMALL_MESSAGE = 1024  # bytes up to which an announcement would save too little of the link
MAX_COPIED = 4 * 1024 * 1024  # bytes of copies that travel as chunks, until they are acknowledged
MAX_COPIED_FAR = 32 * 1024 * 1024  # the same on a long path, which holds that much more
_pack = FRAME.pack
_NO_LINES: "dict[int, OrderedDict[Send, None]]" = {}  # stays empty, for all that have none waiting


class Send(Operation):
    """A message that could not simply be queued. It is done when its buffers may be reused."""

    __slots__ = (
        "channel",
        "copy_id",
        "counted",
        "id",
        "may_wait",
        "parts",
        "rendezvous",
        "size",
        "sync",
        "tag",
        "transfer",
    )

    def __init__(
        self, channel: int, tag: int, parts: list[Buffer], rendezvous: bool | None = None
    ) -> None:
        super().__init__()
        self.channel = channel
        self.tag = tag
        self.parts = parts
        self.size = sum(map(len, parts))
        self.rendezvous = rendezvous  # `None` leaves it to the table
        self.sync = False  # whether its caller must learn of the match
        self.counted = True  # false for the second half of what the user sees as one message
        self.may_wait = True
        self.id = 0
        self.copy_id = 0  # its entry in `Sender.copies`, while it goes on detached
        self.transfer: OutgoingTransfer | None = None

    def finish(self, error: Error | None = None) -> None:
        self.parts = []
        super().finish(error)


class Sender:
    """One epoch's outgoing messages. Those of a channel start in the order of giving.

    Whole messages wait for the transport in a short queue. One that finds it full waits too, which
    is the cheapest way to push back. But if it holds up others for long, it is announced in its
    place, and its bytes follow as a transfer from the caller's buffer.

    Attributes:
        waiting: The sends that have not started.
        refusal: Why no new message is taken.
        copies: Messages that go on from a copy after their send has returned, until acknowledged.
    """

    __slots__ = (
        "_clock",
        "_copied",
        "_counters",
        "_credit",
        "_detached",
        "_inline_end",
        "_lines",
        "_max_queued",
        "_outbox",
        "_pace",
        "_paced_at",
        "_paced_backlog",
        "_paced_offset",
        "_pending",
        "_selection",
        "_waiting_size",
        "announced",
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
        detached: DetachedSends,
        clock: Callable[[], float],
    ) -> None:
        self.waiting: dict[Send, None] = {}
        self.refusal: Error | None = None
        self.copies: PendingWork | None = None
        self._outbox = outbox
        self._credit = credit
        self._pending = pending
        self._selection = selection
        self._counters = counters
        self._detached = detached
        self._clock = clock
        self._inline_end = selection.inline_end
        self._lines = _NO_LINES  # `waiting`, by channel, in turn
        self._waiting_size = 0  # of the eager ones
        self.announced: dict[int, Send] = {}  # until they are done
        self._copied = 0
        self._pace = self._max_queued = MAX_QUEUED  # what the link carries in `QUEUE_TIME`
        self._paced_at = 0.0
        self._paced_offset = self._paced_backlog = 0

    @property
    def holds_copies(self) -> bool:
        return self.copies is not None and bool(self.copies.open)

    def send_inline(self, channel: int, tag: int, data: Buffer) -> int:
        """Queue a small message and return the backlog, or 0 if something stands in its way.

        This is `start` for the common case, flattened because it sets the message rate. The
        caller wakes the transport.
        """
        size = len(data)
        credit, outbox = self._credit, self._outbox
        available = credit.available - size - MESSAGE_OVERHEAD
        backlog = outbox.backlog + FRAME_SIZE + size
        if available < 0 or size >= self._inline_end or self.waiting or backlog > self._max_queued:
            return 0
        header, messages = codec.pack_frame(EAGER | channel, size, tag), outbox.messages
        if outbox.held_grant:
            outbox.write_grant(messages)
            backlog += FRAME_SIZE
        messages += header
        messages += data
        outbox.backlog = backlog
        credit.available = available
        counters = self._counters  # `count_sent`, less a call
        totals = counters.totals
        counters.eager_sends += 1
        totals.eager_sends += 1
        counters.bytes_sent += size
        totals.bytes_sent += size
        return backlog

    def start(self, send: Send) -> None:
        if self.refusal is not None:
            send.finish(self.refusal)
            return
        if send.rendezvous is None:
            send.rendezvous = self._selection.is_rendezvous(send.size)
        send.id = self._pending.enter()
        if self.waiting:
            self._enqueue(send)
            self.start_waiting()
            return
        self._measure_pace()
        if not (self._outbox.queued < self._max_queued and self._fits(send) and self._try(send)):
            self._enqueue(send)

    def try_start(self, send: Send) -> bool:
        """Start a message only if it is done at once. If it lacks credit, ask for that."""
        if _line_of(send) in self._lines or self._selection.is_rendezvous(send.size):
            return False
        send.may_wait = False
        self.start(send)
        accepted = send.done and send.error is None
        self.cancel(send)
        return accepted

    def detach(self, sends: list[Send]) -> None:
        """Finish the sends of one message that wait for the peer, and let them go on from copies.

        Either all are detached or, beyond the limit, none.
        """
        sends = [send for send in sends if not (send.done or send.sync or send.transfer)]
        if not sends or not self._detached.has_room(self, sum([send.size for send in sends])):
            return
        for send in sends:
            copy = copy_of(send.parts)
            send.finish()
            send.parts, send.copy_id = [copy], self._enter_copy()
            self._detached.add(self, send.size)
            if send.id in self.announced:
                self._commit(send)

    def start_waiting(self) -> bool:
        """Start the waiting sends that can, from each channel in turn. Say whether any could."""
        self._measure_pace()
        lines, started, unpaid = self._lines, False, 0
        while len(lines) > unpaid and self._outbox.queued < self._max_queued:
            channel, line = next(iter(lines.items()))
            send = next(iter(line))
            fits = self._fits(send)
            # Even if it fits: a queue that empties at once would take the whole line in turn.
            takes_room = not send.rendezvous and SMALL_MESSAGE < send.size <= MAX_BODY
            if (takes_room or not fits) and self._holds_up_others(send):
                paid = self._try_as_transfer(send)
            elif fits:
                paid = self._try(send)
            else:
                break  # it keeps its turn, so that smaller messages cannot starve it
            lines[channel] = lines.pop(channel)
            if paid:
                self._dequeue(send)
                started, unpaid = True, 0
            else:
                unpaid += 1
        return started

    def use_selection(self, selection: Selection) -> None:
        self._selection = selection
        if self.refusal is None:
            self._inline_end = selection.inline_end

    def handle_answer(self, transfer_id: int, wanted: bool) -> None:
        """Take an RTR or a DECLINE. One for a withdrawn message finds nothing."""
        send = self.announced.get(transfer_id)
        if send is None or send.transfer is not None:
            return
        if not wanted:
            self._complete(send)
        elif send.rendezvous or send.copy_id or not self._may_copy():
            self._send_in_place(send, asked_for=True)
        else:
            del self.announced[send.id]
            self._send_copy(send, asked_for=True)

    def handle_hold(self, transfer_id: int) -> bool:
        """Make the rest of a rendezvous wait for another answer. Say whether that stopped it."""
        send = self.announced.get(transfer_id)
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
            self._dequeue(send)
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
        return [*self.waiting, *(s for s in self.announced.values() if s.transfer is None)]

    def fail_unmatched(self, error: Error) -> None:
        """The peer receives no more."""
        self.refuse_new(error)
        unmatched = self.unmatched
        self._clear_waiting()
        for send in unmatched:
            self._complete(send, error)

    def withdraw_pending(self, error: Error) -> bool:
        """End the sends that have not returned. Say whether the peer will lack any of them."""
        sends = [send for send in (*self.waiting, *self.announced.values()) if not send.done]
        incomplete = any(send.transfer is None or send.transfer.remaining for send in sends)
        for send in sends:
            self.cancel(send, error)
        return incomplete

    def fail(self, error: Error) -> None:
        """The epoch is over."""
        self.refusal, self._inline_end = error, 0
        for send in [*self.waiting, *self.announced.values()]:
            send.finish(error)
        self._clear_waiting()
        self.announced.clear()
        self._detached.remove_all(self)

    def _enqueue(self, send: Send) -> None:
        self._lines = self._lines or {}
        line = self._lines.get(channel := _line_of(send))
        if line is None:
            line = self._lines[channel] = OrderedDict()
        line[send] = self.waiting[send] = None
        if not send.rendezvous:
            self._waiting_size += send.size

    def _dequeue(self, send: Send) -> None:
        channel = _line_of(send)
        line = self._lines[channel]
        del line[send], self.waiting[send]
        if not send.rendezvous:
            self._waiting_size -= send.size
        if not self.waiting:
            self._clear_waiting()  # only `clear` gives the table of a long line back
        elif not line:
            del self._lines[channel]

    def _clear_waiting(self) -> None:
        self.waiting.clear()
        self._lines.clear()
        self._lines = _NO_LINES
        self._waiting_size = 0

    def _measure_pace(self) -> None:
        """A link shows that it is slow only if it moves, yet leaves bytes waiting all along."""
        now, outbox = self._clock(), self._outbox
        if (elapsed := now - self._paced_at) < QUEUE_TIME:
            return
        moved = outbox.pulled - self._paced_offset
        pace = int(moved * QUEUE_TIME / elapsed)
        if pace > self._pace or 0 < moved < self._paced_backlog:
            self._pace = max(pace, MIN_QUEUED)
            self._max_queued = min(self._pace, MAX_QUEUED)
        self._paced_at, self._paced_offset, self._paced_backlog = now, outbox.pulled, outbox.backlog

    def _fits(self, send: Send) -> bool:
        """Whether a message may start in its usual way, given that the queue is not full."""
        if send.rendezvous:
            return True
        if send.size > MAX_BODY:
            return send.copy_id > 0 or self._may_copy()
        queued = self._outbox.queued
        return not queued or queued + send.size <= self._max_queued + SMALL_MESSAGE

    def _may_copy(self) -> bool:
        return self._copied < (MAX_COPIED_FAR if self._selection.round_trip else MAX_COPIED)

    def _holds_up_others(self, send: Send) -> bool:
        if len(self.waiting) == 1 or not send.may_wait:
            return False
        return send.size > MAX_BODY or self._waiting_size > self._pace

    def _try(self, send: Send) -> bool:
        """Start a message, if it or its announcement can be paid for."""
        cost = send.size + MESSAGE_OVERHEAD
        if send.rendezvous:
            return self._try_announcing(send)
        if send.size > MAX_BODY:
            if send.copy_id:
                return self._try_as_transfer(send)
            if not self._credit.pay_push(cost, self._credit_to_keep()):
                return self._try_announcing(send)
            self._announce(send, PUSHED)
            self._send_copy(send, asked_for=False)
        elif (flags := self._credit.pay(cost)) is not None:
            header = _pack(EAGER | send.channel | flags, send.size, send.tag)
            self._credit.write(copy_of((header, *send.parts)))
            self._counters.count_sent(send.counted, send.size)
            self._complete(send)
        else:
            return self._try_announcing(send)
        return True

    def _try_as_transfer(self, send: Send) -> bool:
        """Start an eager message that does not fit, without copying it."""
        if not self._credit.pay_push(send.size + MESSAGE_OVERHEAD, self._credit_to_keep()):
            return self._try_announcing(send)
        self.announced[send.id] = send
        self._announce(send, PUSHED)
        self._send_in_place(send, asked_for=False)
        return True

    def _try_announcing(self, send: Send) -> bool:
        """Announce a message whose bytes wait until they are asked for."""
        if not send.may_wait:
            self._credit.report_blocked(send.size + MESSAGE_OVERHEAD)
            return False
        if (flags := self._credit.pay_announcement(send.channel)) is None:
            return False
        if not send.rendezvous:
            flags |= DEFERRED
            self._counters["deferred_sends"] += send.counted
        self.announced[send.id] = send
        self._announce(send, flags)
        return True

    def _commit(self, send: Send) -> None:
        self._credit.write(_pack(COMMIT, 0, send.id))

    def _credit_to_keep(self) -> int:
        """Enough to announce all the others that wait."""
        return max(len(self.waiting) - 1, 0) * MESSAGE_OVERHEAD

    def _announce(self, send: Send, flags: int) -> None:
        header = _pack(RTS | send.channel | flags, ANNOUNCEMENT.size, send.tag)
        self._credit.write(header + ANNOUNCEMENT.pack(send.id, send.size))
        if send.copy_id:
            self._commit(send)
        self._outbox.expects_bulk = True
        if send.rendezvous:
            self._counters["rndv_sends"] += send.counted
        else:
            self._counters.count_sent(send.counted, 0)

    def _send_in_place(self, send: Send, *, asked_for: bool) -> None:
        """Send chunks from the caller's buffer, which is free again when they are acknowledged."""
        on_acked = partial(self._complete, send)
        send.transfer = OutgoingTransfer(CHUNK, send.id, send.parts, on_acked, send.channel)
        self._outbox.add_transfer(send.transfer, asked_for=asked_for)

    def _send_copy(self, send: Send, *, asked_for: bool) -> None:
        """Send an eager message's chunks from a copy, so that its caller need not wait."""
        copy, cost = copy_of(send.parts), send.size + MESSAGE_OVERHEAD
        self._copied += cost
        on_acked = partial(self._handle_copy_acked, send.id, self._enter_copy(), cost)
        send.finish()
        transfer = OutgoingTransfer(CHUNK, send.id, [copy], on_acked, send.channel)
        self._outbox.add_transfer(transfer, asked_for=asked_for)

    def _enter_copy(self) -> int:
        self.copies = self.copies or PendingWork()
        return self.copies.enter()

    def _retire_copy(self, copy_id: int) -> None:
        assert self.copies is not None
        self.copies.retire(copy_id)

    def _handle_copy_acked(self, transfer_id: int, copy_id: int, cost: int) -> None:
        self._copied -= cost
        self._retire_copy(copy_id)
        self._pending.retire(transfer_id)

    def _complete(self, send: Send, error: Error | None = None) -> None:
        self.announced.pop(send.id, None)
        send.finish(error)
        if send.copy_id:
            self._detached.remove(self, send.size)
            self._retire_copy(send.copy_id)
        self._pending.retire(send.id)


def _line_of(send: Send) -> int:
    """An active message's data must be announced before the message, so they wait in one line."""
    return AM_CHANNEL if send.channel == AM_DATA_CHANNEL else send.channel
