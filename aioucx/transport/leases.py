"""Socket room: credit for the receiver's kernel buffer, so that the kernel never has to drop.

A lease lets its holder keep that much charge in flight beyond the last ACK. What we acknowledge
has left the socket, so an ACK renews the room that it frees and a steady flow needs no
accounting. A lease shrinks only by what has just been read, which never takes back a promise.
"""

import math
from collections import OrderedDict
from collections.abc import Callable

from aioucx.wire.datagrams import HEADER_SIZE

LEASE_TERM = 0.5  # seconds of silence after which a lease ends
SWEEP_INTERVAL = LEASE_TERM / 4
IDLE_TIME = 0.05  # seconds without data after which a sender gives its room up
FIRST_PATIENCE = 0.02  # seconds until a sender that got no room asks again
FIRST_LEASE = 256 * 1024
MAX_LEASE = 4 * 1024 * 1024  # more only lengthens the queue that a small message waits in
MAX_RESERVE = 1024 * 1024  # left for ACKs, probes and datagrams that need no lease

# Linux charges a datagram for its allocation. That is a power of two, which also holds the
# headers and `skb_shared_info`, plus the `sk_buff`. Above 16 KiB it is pages.
_HEADROOM = 448
_SK_BUFF = 256
_LARGEST_SLAB = 16 * 1024
SMALL_SIZE = 1024 - _HEADROOM  # one datagram of this size needs no lease
SMALL_CHARGE = 1024 + _SK_BUFF


def charge(size: int) -> int:
    """The most socket buffer that a datagram of this size takes."""
    if size + _HEADROOM > _LARGEST_SLAB:
        return size + size // 16 + 1024
    if size <= SMALL_SIZE:
        return SMALL_CHARGE
    return (1 << (size + _HEADROOM - 1).bit_length()) + _SK_BUFF


def run_charge(size: int, step: int) -> int:
    """The charge for `size` bytes of the stream, cut into datagrams that carry `step` each."""
    if size <= step:
        return charge(HEADER_SIZE + size)
    full, rest = divmod(size, step)
    return full * charge(HEADER_SIZE + step) + (charge(HEADER_SIZE + rest) if rest else 0)


def largest_within(room: int) -> int:
    """The largest datagram whose charge fits in `room`; 0 if none does."""
    if room < SMALL_CHARGE:
        return 0
    slab = min(1 << ((room - _SK_BUFF).bit_length() - 1), _LARGEST_SLAB) - _HEADROOM
    paged = (room - 1024) * 16 // 17
    return paged if paged + _HEADROOM > _LARGEST_SLAB else slab


class Lease:
    """One peer's part of the pool."""

    __slots__ = ("announce", "silent_sweeps", "size")

    def __init__(self, announce: Callable[[], None]) -> None:
        self.announce = announce
        self.size = 0
        self.silent_sweeps = 0


class SocketPool:
    """Shares one socket's receive buffer among the peers that have something to send.

    A lease may be twice what stays free. So a lone sender gets two thirds, busy senders converge
    on equal parts, and a newcomer finds room. When parts would be too small to be efficient,
    senders take turns instead.
    """

    def __init__(self, receive_buffer: int, schedule_sweep: Callable[[], None]) -> None:
        # Linux gives back the memory of read datagrams lazily, up to a quarter of the buffer.
        self.size = receive_buffer * 3 // 4 - min(receive_buffer // 4, MAX_RESERVE)
        self.free = self.size
        self.reordered = 0  # the charge of what waits in our memory for a gap to fill
        self.holders: dict[Lease, None] = {}
        self.waiting: OrderedDict[Lease, None] = OrderedDict()
        self._turn = max(min(self.size // 6, FIRST_LEASE), SMALL_CHARGE)
        self._schedule_sweep = schedule_sweep

    def handle_read(self, lease: Lease, cost: int, wants_more: bool) -> None:
        """The holder's datagrams, with this much charge, are about to be acknowledged."""
        lease.silent_sweeps = 0
        fair = 0 if self.waiting else self._fair_share(lease)
        if lease.size > fair:
            self._resize(lease, max(fair, lease.size - cost))
        elif not wants_more:
            return
        if wants_more:
            if self.waiting or self.free + lease.size < self._turn:
                self.waiting[lease] = None
            else:
                self._grow(lease)
        self._serve()

    def release(self, lease: Lease) -> None:
        self.waiting.pop(lease, None)
        self._resize(lease, 0)
        self._serve()

    def sweep(self) -> None:
        """End the leases of silent holders. Counting sweeps, not time, forgives our own stalls."""
        for lease in list(self.holders):
            lease.silent_sweeps += 1
            if lease.silent_sweeps > LEASE_TERM / SWEEP_INTERVAL:
                self.release(lease)
        if self.holders:
            self._schedule_sweep()

    def _fair_share(self, lease: Lease) -> int:
        return min(max((self.free + lease.size) * 2 // 3, self._turn), MAX_LEASE)

    def _grow(self, lease: Lease) -> None:
        wanted = min(self._fair_share(lease), max(4 * lease.size, FIRST_LEASE))
        self._resize(lease, max(wanted, lease.size))

    def _serve(self) -> None:
        while self.waiting and self.free >= self._turn:
            lease, _ = self.waiting.popitem(last=False)
            lease.silent_sweeps = 0
            self._grow(lease)
            lease.announce()

    def _resize(self, lease: Lease, room: int) -> None:
        if room < SMALL_CHARGE:  # no datagram fits, so it would only be stranded
            room = 0
            self.holders.pop(lease, None)
        elif not lease.size:
            self.holders[lease] = None
            self._schedule_sweep()
        self.free += lease.size - room
        lease.size = room


class SendLease:
    """The sender's view of its lease, and its manners in asking for one."""

    __slots__ = ("_patience", "ask_at", "asked", "size", "used_at")

    def __init__(self) -> None:
        self.size = 0
        self.asked = False  # whether our last datagram wanted more
        self.ask_at = 0.0  # when to ask again, in case the answer was lost
        self.used_at = -math.inf
        self._patience = FIRST_PATIENCE

    def handle_offer(self, room: int, advanced: bool, now: float) -> None:
        """Take the room named beside an ACK. Without news in the ACK, it may be an old offer."""
        if advanced or (self.asked and room > self.size):
            if room and not self.size:
                self.used_at = now
                self._patience = max(self._patience / 2, FIRST_PATIENCE)
            self.size = room

    def handle_sent(self, wants_more: bool, now: float) -> None:
        self.used_at, self.asked = now, wants_more
        if wants_more:
            self.ask_at = now + self._patience
            if not self.size:
                self._patience = min(2 * self._patience, LEASE_TERM)

    def give_up(self) -> None:
        self.size, self.asked = 0, False
