"""Receives that take from any of a worker's endpoints."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING

from aioucx.errors import EndpointClosedError, EndpointResetError, Error, PeerLostError
from aioucx.protocol.matching.arrivals import Arrival, IncomingTransfer, Whole
from aioucx.protocol.matching.posted import PostedReceives
from aioucx.protocol.matching.receive import Receive
from aioucx.transport.work import MAX_ITEMS

if TYPE_CHECKING:
    from aioucx.protocol.matching.inbox import Inbox

ALL_PEERS = 2**62
SWEEP_INTERVAL = 0.05  # seconds, and the least that a transfer may stand still for
STILL_ROUND_TRIPS = 4  # for which it may, on a longer path; twice as many after each setting aside
SWEEP_SIZE = MAX_ITEMS // 4  # receives, and inboxes for each, that one sweep looks at


class Matcher:
    """A worker's matching domain. It serves the endpoints in turn, so that none can crowd it."""

    def __init__(
        self, schedule_sweep: Callable[[], None], on_read_out: Callable[[object], None]
    ) -> None:
        self.posted = PostedReceives()
        self.ready: OrderedDict[Inbox, None] = OrderedDict()  # those that may hold a message
        self.end: Error | None = None
        self.serial = 0  # of the newest receive
        self.read_out = 0  # connections that have ended, and have no message left
        self.loss: Error | None = None  # of the first of those that was lost
        self._fewest_peers = ALL_PEERS  # no waiting receive ends with fewer read out
        self._fetching: dict[Receive, int] = {}  # with how much their peer had sent at last look
        self._schedule_sweep = schedule_sweep
        self._on_read_out = on_read_out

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
            self.forget_if_empty(inbox)
        return found

    def try_recv(self, tag: int | None, limit: int) -> "tuple[Inbox, Whole] | None":
        """`Inbox.try_recv` for the endpoint whose turn it is."""
        ready = self.ready
        while ready:
            inbox = next(iter(ready))
            if arrival := inbox.try_recv(tag, limit):
                if inbox.queue.recent or inbox.end is None:  # else it has just left `ready`
                    ready.move_to_end(inbox)
                return inbox, arrival
            if inbox.queue:
                break
            self.forget_if_empty(inbox)
        return None

    def recv(
        self, tag: int, mask: int, limit: int, buffer: memoryview | None, peers: int
    ) -> Receive:
        self.serial += 1
        receive = Receive(self, self.serial, tag, mask, limit, buffer)
        receive.peers = peers
        self.post(receive)
        return receive

    def post(self, receive: Receive) -> None:
        found = self.find(receive.wanted, receive.mask) if self.ready else None
        if receive.peers <= self.read_out:
            receive.finish(_all_read_out())
        elif found is not None:
            inbox, arrival = found
            self.ready.move_to_end(inbox)
            inbox.queue.remove(arrival)
            inbox.bind(receive, arrival)
            self.forget_if_empty(inbox)
        elif self.end is not None:
            receive.finish(self.end)
        else:
            self.posted.add(receive)
            if receive.peers < self._fewest_peers:
                self._fewest_peers = receive.peers

    def remember(self, inbox: "Inbox") -> None:
        """A message is back in an inbox."""
        self.ready[inbox] = None
        if inbox.connection.read_out:
            inbox.connection.read_out = False
            self.read_out -= 1

    def forget_if_empty(self, inbox: "Inbox") -> None:
        if inbox.shared and not inbox.queue:
            self.ready.pop(inbox, None)
            if inbox.end is not None and not isinstance(inbox.end, EndpointResetError):
                self._count_read_out(inbox)

    def finish(self, end: Error) -> None:
        """The worker is closed."""
        self.end = end
        self.posted.fail(end)

    def rematch(self) -> None:
        """Let the waiting receives look again, as a stalled peer has moved or ended."""
        for receive in sorted(self.posted, key=attrgetter("serial")):
            if receive.waiter is None or not receive.waiter.has_left(receive):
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
            inbox, transfer = receive.inbox, receive.transfer
            if inbox is None or transfer is None or receive not in self._fetching:
                continue
            stands_still = self._fetching.pop(receive) == inbox.receiver.progress
            self._fetching[receive] = inbox.receiver.progress  # at the back, for the next sweep
            transfer.still_looks = transfer.still_looks + 1 if stands_still else 0
            if _is_overdue(transfer) and self._find_other(receive, transfer, others):
                inbox.set_aside(receive)
                self.post(receive)
        if self._fetching:
            self._schedule_sweep()

    def _count_read_out(self, inbox: "Inbox") -> None:
        if self.loss is None and isinstance(inbox.end, PeerLostError):
            self.loss = inbox.end
        if inbox.connection.read_out:
            return
        inbox.connection.read_out = True
        self.read_out += 1
        self._on_read_out(inbox.connection)
        if self.read_out >= self._fewest_peers:
            self._fewest_peers = ALL_PEERS
            for receive in list(self.posted):
                if receive.peers <= self.read_out:
                    self.posted.discard(receive)
                    receive.finish(_all_read_out())
                else:
                    self._fewest_peers = min(self._fewest_peers, receive.peers)

    def _find_other(self, receive: Receive, still: IncomingTransfer, others: "list[Inbox]") -> bool:
        """Give the turn to a peer with a better message, and say whether there is one.

        Two transfers never trade a receive back and forth while neither moves.
        """
        for inbox in others:
            if inbox is not still.inbox and (other := inbox.offer(receive.wanted, receive.mask)):
                payload = other[1]
                fruitless = isinstance(payload, IncomingTransfer) and payload.is_fruitless
                if not (fruitless and still.is_fruitless):
                    self.ready.move_to_end(inbox, last=False)
                    return True
            if inbox in self.ready:
                self.ready.move_to_end(inbox)  # so that the next sweep looks at others
        return False


def _is_overdue(transfer: IncomingTransfer) -> bool:
    grace = max(STILL_ROUND_TRIPS * transfer.inbox.connection.round_trip, SWEEP_INTERVAL)
    return transfer.still_looks * SWEEP_INTERVAL >= grace * (1 << transfer.times_set_aside)


def _all_read_out() -> Error:
    return EndpointClosedError("the peers have ended, and all that they sent is read")
