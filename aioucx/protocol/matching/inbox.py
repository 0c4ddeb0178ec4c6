"""Where one peer's messages on one channel meet their receives."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from aioucx.errors import Error, PeerLostError
from aioucx.protocol.flow import MESSAGE_OVERHEAD
from aioucx.protocol.matching.arrivals import Arrival, IncomingTransfer, Whole, size_of
from aioucx.protocol.matching.posted import PostedReceives
from aioucx.protocol.matching.receive import Receive
from aioucx.protocol.matching.unexpected import UnexpectedQueue

if TYPE_CHECKING:
    from aioucx.protocol.matching.matcher import Matcher
    from aioucx.protocol.receiver import Receiver


class Inbox:
    """Matches in the order of sending. A message's credit is freed when it is matched."""

    __slots__ = (
        "_credit",
        "_matcher",
        "connection",
        "counters",
        "discarded",
        "dropped",
        "end",
        "posted",
        "queue",
        "receiver",
        "shared",
    )

    def __init__(self, receiver: "Receiver", matcher: "Matcher", shared: bool = False) -> None:
        self.receiver = receiver
        self.connection = receiver.connection
        self.queue = UnexpectedQueue()
        self.posted = PostedReceives()
        self.end: Error | None = None  # why nothing more will come
        self.shared = shared  # whether the worker's receives match here too
        self.discarded = False
        self.dropped = 0  # messages, by discarding
        self.counters = receiver.connection.counters
        self._credit = receiver.credit
        self._matcher = matcher

    def try_recv(self, tag: int | None, limit: int) -> Whole | None:
        """Consume the oldest message, if it is whole, fits and has this tag (`None` is any)."""
        queue = self.queue
        recent = queue.recent
        if recent and queue.indexed is None:
            sent_tag, data, _ = recent[-1]
            if type(data) is bytearray and (tag == sent_tag or tag is None):
                size = len(data)
                if size <= limit:
                    arrival = recent.pop()
                    self._credit.release(size + MESSAGE_OVERHEAD)
                    counters = self.counters  # `count_received`, less a call
                    counters.messages_received += 1
                    counters.totals.messages_received += 1
                    if self.end is not None:
                        self._matcher.forget_if_empty(self)
                    return arrival  # type: ignore[return-value]  # mypy cannot narrow a tuple
        return None

    def recv(self, tag: int, mask: int, limit: int, buffer: memoryview | None) -> Receive:
        self._matcher.serial += 1
        receive = Receive(self, self._matcher.serial, tag, mask, limit, buffer)
        if self.end is None and not self.queue.recent and self.queue.indexed is None:
            self.posted.add(receive)
        else:
            self.post(receive)
        return receive

    def post(self, receive: Receive) -> None:
        arrival = self.queue.find(receive.wanted, receive.mask)
        if arrival is not None:
            self.queue.remove(arrival)
            self.bind(receive, arrival)
        elif self.end is not None:
            receive.finish(self.end)
        else:
            self.posted.add(receive)
        self._matcher.forget_if_empty(self)

    def receive_for(self, tag: int) -> Receive | None:
        receive = self.posted.find(tag) if self.posted.count else None
        if self.shared and self._matcher.posted.count:
            return self._matcher.posted.find(tag, receive)
        return receive

    def offer(self, tag: int, mask: int) -> Arrival | None:
        """What a worker's receive finds here. It is told of no failure, and waits for no stall."""
        while (arrival := self.queue.find(tag, mask)) is not None:
            transfer = arrival[1]
            if not isinstance(transfer, IncomingTransfer):
                break
            if transfer.error is None:
                return None if transfer.stalled else arrival
            self.queue.remove(arrival)
        return arrival

    def deliver(self, arrivals: Sequence[Arrival]) -> None:
        """Take messages that have been charged for."""
        if self.discarded:
            self._drop(arrivals)
            return
        matched = 0
        unexpected: list[Arrival] = []
        for arrival in arrivals:
            if not (self.posted.count or self._matcher.posted.count):
                break
            if not self._match(arrival, False):
                unexpected.append(arrival)
            matched += 1
        if matched:
            arrivals = [*unexpected, *arrivals[matched:]]
        if arrivals:
            self.queue.extend(arrivals)
            if self.shared:
                self._matcher.ready[self] = None

    def bind(self, receive: Receive, arrival: Arrival) -> None:
        """Give a receive a message that is in no queue."""
        self._release(arrival)
        receive.match(self, arrival, size_of(arrival))
        transfer = arrival[1]
        if not isinstance(transfer, IncomingTransfer):
            return
        transfer.receive = receive
        if transfer.error is None and transfer.size <= receive.limit and not transfer.is_whole:
            if receive.buffer is not None and transfer.size <= len(receive.buffer):
                transfer.borrow(receive.buffer)
            if receive.source is self._matcher:
                self._matcher.watch(receive)
            self.receiver.fetch(transfer)
        else:
            receive.finish(transfer.error)

    def complete(self, transfer: IncomingTransfer) -> None:
        """The last byte has come."""
        if transfer.receive is not None:
            self._matcher.unwatch(transfer.receive)
            transfer.receive.finish()

    def unbind(self, receive: Receive) -> None:
        """Take a message back from its receive, and give it to the next or to the queue."""
        arrival = receive.arrival
        assert arrival is not None
        receive.unmatch()
        self._matcher.unwatch(receive)
        self._restore(arrival)

    def set_aside(self, receive: Receive) -> None:
        """Take a worker's receive off a transfer that stands still."""
        transfer = receive.transfer
        assert transfer is not None
        transfer.times_set_aside += 1
        transfer.set_aside_at = transfer.received
        self.receiver.hold(transfer)
        self.unbind(receive)

    def withdraw(self, transfer: IncomingTransfer, error: Error | None = None) -> None:
        """A message will never be whole. With an error, that stands in its place in the queue."""
        receive = transfer.receive
        self._release(transfer.arrival)
        transfer.data, transfer.target, transfer.error = bytearray(), None, error
        if receive is None:
            if error is None and not self.discarded:
                self.queue.remove(transfer.arrival)
                self._matcher.forget_if_empty(self)
                self.receiver.forget_claim(self)
        elif receive.done:  # it did not fit; if that receive is cancelled, nothing is to go back
            transfer.withdrawn = error is None
        elif error is not None and receive.source is self:
            receive.finish(error)
        else:
            transfer.receive = None
            receive.unmatch()
            self._matcher.unwatch(receive)
            receive.source.post(receive)

    def finish(self, end: Error) -> None:
        """Nothing more will come. What is queued stays readable."""
        self.end = self.end or end
        self.posted.fail(self.end)
        self._matcher.forget_if_empty(self)

    def discard(self, end: Error) -> None:
        """Drop what is unread, and whatever still comes."""
        self.end, self.discarded = end, True
        unread = self.queue.take_all()
        self.finish(end)
        self._drop(unread)

    def abandon(self, arrival: Arrival) -> None:
        """Do without a message that is in no queue, and without any of it that is yet to come."""
        tag, transfer, serial = arrival
        if isinstance(transfer, IncomingTransfer):
            self.receiver.drop(transfer)
            # Breaks the cycle, so that a large buffer is freed now and not by the collector.
            transfer.arrival = (tag, bytearray(), serial)
            transfer.receive = transfer.target = None

    def _restore(self, arrival: Arrival) -> None:
        """Put a matched message back. Its credit was freed, so it waits outside the budget."""
        tag, transfer, serial = arrival
        if self.discarded or (isinstance(transfer, IncomingTransfer) and transfer.withdrawn):
            self.abandon(arrival)
            return
        lack = None
        if isinstance(transfer, IncomingTransfer):
            transfer.receive = None
            transfer.returns += transfer.is_whole
            if not transfer.give_back():
                lack = f"there is no memory to keep a message of {transfer.size} bytes"
                transfer.error = PeerLostError(f"gave up on {self.connection.name}: {lack}")
        else:
            data, transfer = transfer, IncomingTransfer(self, tag, serial, len(transfer))
            transfer.data, transfer.received = data, len(data)
        if not self._match(transfer.arrival, transfer.stalled or transfer.error is not None):
            self.queue.restore(transfer.arrival)
            if self.shared:
                self._matcher.remember(self)
        if lack is not None:
            self.connection.give_up(lack)

    def _match(self, arrival: Arrival, hidden: bool) -> bool:
        """Bind a message to its posted receive, if any. A `hidden` one is not for the worker's."""
        receive = self.posted.find(arrival[0]) if hidden else self.receive_for(arrival[0])
        if receive is not None:
            receive.source.posted.discard(receive)
            self.bind(receive, arrival)
        return receive is not None

    def _drop(self, arrivals: Sequence[Arrival]) -> None:
        self.dropped += len(arrivals)
        for arrival in arrivals:
            self._release(arrival)
            self.abandon(arrival)

    def _release(self, arrival: Arrival) -> None:
        payload = arrival[1]
        if isinstance(payload, IncomingTransfer):
            self.receiver.unqueue(payload)
        else:
            self._credit.release(len(payload) + MESSAGE_OVERHEAD)
