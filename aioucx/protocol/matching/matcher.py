"""Receives that take from any of a worker's endpoints."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import count, islice
from operator import attrgetter
from typing import TYPE_CHECKING

from aioucx.errors import Error
from aioucx.protocol.matching.arrivals import Arrival, IncomingTransfer, Whole
from aioucx.protocol.matching.posted import PostedReceives, Receive

if TYPE_CHECKING:
    from aioucx.protocol.matching.inbox import Inbox

SWEEP_INTERVAL = 0.05  # seconds in which a transfer must move to keep a worker's receive
SWEEP_SIZE = 32  # receives, and inboxes for each, that one sweep looks at


class Matcher:
    """A worker's matching domain. It serves the endpoints in turn, so that none can crowd it."""

    def __init__(self, schedule_sweep: Callable[[], None]) -> None:
        self.posted = PostedReceives()
        self.ready: OrderedDict[Inbox, None] = OrderedDict()  # those that may hold a message
        self.end: Error | None = None
        self.next_serial = count().__next__
        self._fetching: dict[Receive, int] = {}  # with how much their peer had sent at last look
        self._schedule_sweep = schedule_sweep

    def find(self, tag: int, mask: int) -> "tuple[Inbox, Arrival] | None":
        """The next message. An eager one that is on its way gives way to one that is here."""
        found, empty = None, []
        for inbox in self.ready:
            if (arrival := inbox.offer(tag, mask)) is not None:
                transfer = arrival[1]
                if not (isinstance(transfer, IncomingTransfer) and transfer.is_coming):
                    found = inbox, arrival
                    break
                found = found or (inbox, arrival)
            elif not inbox.queue:
                empty.append(inbox)
        for inbox in empty:
            del self.ready[inbox]
        return found

    def take_next(self, tag: int | None, limit: int) -> "tuple[Inbox, Whole] | None":
        """`Inbox.take_next` for the endpoint whose turn it is."""
        ready = self.ready
        while ready:
            inbox = next(iter(ready))
            if arrival := inbox.take_next(tag, limit):
                if inbox.queue.recent or inbox.end is None:  # else it has just left `ready`
                    ready.move_to_end(inbox)
                return inbox, arrival
            if inbox.queue:
                break
            del ready[inbox]
        return None

    def post(self, receive: Receive) -> None:
        if found := self.find(receive.tag, receive.mask):
            inbox, arrival = found
            self.ready.move_to_end(inbox)
            inbox.queue.remove(arrival)
            inbox.bind(receive, arrival)
        elif self.end is not None:
            receive.finish(self.end)
        else:
            self.posted.add(receive)

    def forget_if_empty(self, inbox: "Inbox") -> None:
        if not inbox.queue:
            self.ready.pop(inbox, None)

    def finish(self, end: Error) -> None:
        """The worker is closed."""
        self.end = end
        self.posted.fail(end)

    def rematch(self) -> None:
        """Let the waiting receives look again, as a stalled peer has moved or ended."""
        for receive in sorted(self.posted, key=attrgetter("serial")):
            if receive.waiter is None or not receive.waiter.has_left():
                self.posted.discard(receive)
                self.post(receive)

    def watch(self, receive: Receive) -> None:
        """A receive now waits for one peer's bytes."""
        self._fetching[receive] = -1
        self._schedule_sweep()

    def unwatch(self, receive: Receive) -> None:
        self._fetching.pop(receive, None)

    def sweep(self) -> None:
        """Free the receives that a frozen peer holds, if another peer has a message for them."""
        others = list(islice((inbox for inbox in self.ready if inbox.queue), SWEEP_SIZE))
        for receive in list(islice(self._fetching, SWEEP_SIZE)):
            if receive.match is None or receive not in self._fetching:
                continue
            inbox, _ = receive.match
            stands_still = self._fetching.pop(receive) == inbox.peer.progress
            self._fetching[receive] = inbox.peer.progress  # at the back, for the next sweep
            if stands_still and self._has_other(receive, inbox, others):
                inbox.set_aside(receive)
                self.post(receive)
        if self._fetching:
            self._schedule_sweep()

    def _has_other(self, receive: Receive, stalled: "Inbox", others: "list[Inbox]") -> bool:
        for inbox in others:
            if inbox is not stalled and inbox.offer(receive.tag, receive.mask):
                return True
            if inbox in self.ready:
                self.ready.move_to_end(inbox)  # so that the next sweep looks at others
        return False
