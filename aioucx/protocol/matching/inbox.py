"""Where one peer's messages on one channel meet their receives."""

from collections.abc import Sequence
from typing import Any, Protocol

from aioucx.errors import Error
from aioucx.protocol.flow import MESSAGE_OVERHEAD, ReceiveCredit
from aioucx.protocol.matching.arrivals import Arrival, IncomingTransfer, Whole
from aioucx.protocol.matching.matcher import Matcher
from aioucx.protocol.matching.posted import PostedReceives, Receive
from aioucx.protocol.matching.unexpected import UnexpectedQueue


class Peer(Protocol):
    """What an inbox needs of the side that fills it."""

    credit: ReceiveCredit
    owner: Any

    @property
    def progress(self) -> int:
        """A number that changes whenever the peer's stream moves."""

    def unqueue(self, transfer: IncomingTransfer) -> None:
        """Free the room of a message that is no longer unexpected."""

    def fetch(self, transfer: IncomingTransfer) -> None:
        """Ask for a message's bytes."""

    def hold(self, transfer: IncomingTransfer) -> None:
        """Hide a message from the worker until its peer moves, and stop its bytes coming."""

    def drop(self, transfer: IncomingTransfer) -> None:
        """Do without the rest of them."""


class Inbox:
    """Matches in the order of sending. A message's room is freed when it is matched."""

    __slots__ = (
        "_credit",
        "_matcher",
        "_shared",
        "discarded",
        "end",
        "next_serial",
        "peer",
        "posted",
        "queue",
    )

    def __init__(self, peer: Peer, matcher: Matcher, *, shared: bool = False) -> None:
        self.peer = peer
        self.queue = UnexpectedQueue()
        self.posted = PostedReceives()
        self.end: Error | None = None  # why nothing more will come
        self.next_serial = matcher.next_serial
        self._credit = peer.credit
        self._matcher = matcher
        self._shared = shared  # whether the worker's receives match here too
        self.discarded = False

    def take_next(self, tag: int | None, limit: int) -> Whole | None:
        """Consume the oldest message, if it is whole, fits and has this tag (`None` is any).

        This is `post` for the common case, flattened because it sets the message rate.
        """
        recent = self.queue.recent
        if recent and not self.queue.indexed:
            sent_tag, data, _ = recent[0]
            if type(data) is bytearray and (tag == sent_tag or tag is None):
                size = len(data)
                if size <= limit:
                    arrival = recent.popleft()
                    self._credit.release(size + MESSAGE_OVERHEAD)
                    if self.end is not None:
                        self._matcher.forget_if_empty(self)
                    return arrival  # type: ignore[return-value]  # mypy cannot narrow a tuple
        return None

    def post(self, receive: Receive) -> None:
        if (arrival := self.queue.find(receive.tag, receive.mask)) is not None:
            self.queue.remove(arrival)
            self._matcher.forget_if_empty(self)
            self.bind(receive, arrival)
        elif self.end is not None:
            self._matcher.forget_if_empty(self)
            receive.finish(self.end)
        else:
            self.posted.add(receive)

    def receive_for(self, tag: int) -> Receive | None:
        receive = self.posted.find(tag)
        return self._matcher.posted.find(tag, receive) if self._shared else receive

    def offer(self, tag: int, mask: int) -> Arrival | None:
        """What a worker's receive finds here. It is told of no failure, and waits for no stall."""
        while (arrival := self.queue.find(tag, mask)) and isinstance(arrival[1], IncomingTransfer):
            if arrival[1].error is None:
                return None if arrival[1].stalled else arrival
            self.queue.remove(arrival)
        return arrival

    def deliver(self, arrivals: Sequence[Arrival]) -> None:
        """Take messages that have been charged for."""
        if self.discarded:
            for arrival in arrivals:
                self._release(arrival)
                self.abandon(arrival)
            return
        if self.posted.by_mask or self._matcher.posted.by_mask:
            arrivals = [arrival for arrival in arrivals if not self._match(arrival)]
        self.queue.extend(arrivals)
        if self._shared and arrivals:
            self._matcher.ready[self] = None

    def bind(self, receive: Receive, arrival: Arrival) -> None:
        """Give a receive a message that is in no queue."""
        receive.match = self, arrival
        self._release(arrival)
        transfer = arrival[1]
        if not isinstance(transfer, IncomingTransfer):
            receive.finish()
            return
        transfer.receive = receive
        if transfer.error is None and transfer.size <= receive.limit and not transfer.is_whole:
            if receive.buffer is not None and transfer.size <= len(receive.buffer):
                transfer.borrow(receive.buffer)
            if receive.source is self._matcher:
                self._matcher.watch(receive)
            self.peer.fetch(transfer)
        else:
            receive.finish(transfer.error)

    def complete(self, transfer: IncomingTransfer) -> None:
        """The last byte has come."""
        if transfer.receive is not None:
            self._matcher.unwatch(transfer.receive)
            transfer.receive.finish()

    def unbind(self, receive: Receive) -> None:
        """Take a message back from its receive, and give it to the next or to the queue."""
        assert receive.match is not None
        (_, arrival), receive.match = receive.match, None
        self._matcher.unwatch(receive)
        self.restore(arrival)

    def restore(self, arrival: Arrival) -> None:
        """Put a matched message back. Its room was freed, so it waits outside the budget."""
        tag, transfer, serial = arrival
        if self.discarded or (isinstance(transfer, IncomingTransfer) and transfer.withdrawn):
            self.abandon(arrival)
            return
        if isinstance(transfer, IncomingTransfer):
            transfer.receive = None
            transfer.give_back()
            transfer.returns += transfer.is_whole
        else:
            data, transfer = transfer, IncomingTransfer(self, tag, serial, len(transfer))
            transfer.data, transfer.received = data, len(data)
        if not self._match(transfer.arrival, hidden=transfer.stalled or transfer.error is not None):
            self.queue.restore(transfer.arrival)
            if self._shared:
                self._matcher.ready[self] = None

    def set_aside(self, receive: Receive) -> None:
        """Take a worker's receive off a transfer that stands still."""
        assert receive.match is not None
        transfer = receive.match[1][1]
        assert isinstance(transfer, IncomingTransfer)
        self.peer.hold(transfer)
        self.unbind(receive)

    def withdraw(self, transfer: IncomingTransfer, error: Error | None = None) -> None:
        """A message will never be whole. With an error, that stands in its place in the queue."""
        receive = transfer.receive
        self._release(transfer.arrival)
        transfer.data, transfer.target, transfer.error = bytearray(), None, error
        if receive is None:
            if error is None and not self.discarded:
                self.queue.remove(transfer.arrival)
        elif receive.done:  # it did not fit; if that receive is cancelled, nothing is to go back
            transfer.withdrawn = error is None
        elif error is not None and receive.source is self:
            receive.finish(error)
        else:
            transfer.receive = receive.match = None
            self._matcher.unwatch(receive)
            receive.source.post(receive)

    def finish(self, end: Error) -> None:
        """Nothing more will come. What is queued stays readable."""
        self.end = self.end or end
        self.posted.fail(end)
        self._matcher.forget_if_empty(self)

    def discard(self, end: Error) -> None:
        """Drop what is unread, and whatever still comes."""
        self.end, self.discarded = end, True
        self.finish(end)
        self._matcher.ready.pop(self, None)
        unread, self.queue = self.queue, UnexpectedQueue()
        for arrival in unread:
            self._release(arrival)
            self.abandon(arrival)

    def abandon(self, arrival: Arrival) -> None:
        """Do without a message that is in no queue, and without any of it that is yet to come."""
        transfer = arrival[1]
        if isinstance(transfer, IncomingTransfer):
            self.peer.drop(transfer)
            # Breaks the cycle, so that a large buffer is freed now and not by the collector.
            transfer.arrival = (arrival[0], bytearray(), arrival[2])
            transfer.receive = transfer.target = None

    def _match(self, arrival: Arrival, *, hidden: bool = False) -> bool:
        """Bind a message to its posted receive, if any. A `hidden` one is not for the worker's."""
        receive = self.posted.find(arrival[0]) if hidden else self.receive_for(arrival[0])
        if receive is not None:
            receive.source.posted.discard(receive)
            self.bind(receive, arrival)
        return receive is not None

    def _release(self, arrival: Arrival) -> None:
        payload = arrival[1]
        if not isinstance(payload, IncomingTransfer):
            self._credit.release(len(payload) + MESSAGE_OVERHEAD)
        else:
            self.peer.unqueue(payload)
