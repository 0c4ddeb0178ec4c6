"""Leases: parts of the receiver's socket buffer, so that the kernel never has to drop.

A lease lets its holder keep that much charge in flight beyond the last ACK. What we acknowledge
has left the socket, so an ACK renews the part that it frees and a steady flow needs no
accounting. A lease shrinks only by what has just been read, which never takes back a promise.

On a long path a lease is *stretched* by what the path holds, which no socket buffer backs.
"""

from collections import OrderedDict
from collections.abc import Callable

from aioucx.wire.datagrams import HEADER_SIZE

LEASE_TERM = 0.5  # seconds of silence after which a lease ends
SWEEP_INTERVAL = LEASE_TERM / 4
FIRST_LEASE = 256 * 1024
MAX_LEASE = 4 * 1024 * 1024  # more only lengthens the queue that a small message waits in
MAX_STRETCH = 64 * 1024 * 1024  # of all leases together; it bounds the store for early datagrams
LARGE_QUOTAS = 3  # at a time: one being read, one being sent, and one whose sender is waking up
QUOTA_TIME = 0.008  # seconds of the socket's traffic that one large quota may hold
ROUND_TIME = 0.25  # and the quotas of all who wait, so that each gets its part of every second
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


def largest_within(most: int) -> int:
    """The largest datagram with at most this charge; 0 if there is none."""
    if most < SMALL_CHARGE:
        return 0
    slab = min(1 << ((most - _SK_BUFF).bit_length() - 1), _LARGEST_SLAB) - _HEADROOM
    paged = (most - 1024) * 16 // 17
    return paged if paged + _HEADROOM > _LARGEST_SLAB else slab


class Lease:
    """One peer's part of the pool.

    Attributes:
        size: The part of the socket buffer.
        offer: What the peer is told: that, and its stretch.
        used: The charge that was read since its last quota began.
    """

    __slots__ = ("announce", "offer", "silent_sweeps", "size", "used")

    def __init__(self, announce: Callable[[], None]) -> None:
        self.announce = announce
        self.size = self.offer = self.used = self.silent_sweeps = 0


class SocketPool:
    """Shares one socket's receive buffer among the peers that have something to send.

    A lease may be twice what stays free. So a lone sender gets two thirds, busy senders converge
    on equal parts, and a newcomer finds some. When parts would be too small to be efficient,
    senders wait in line, each for a *quota*: a lease that is used once.

    Each quota wakes its sender, so bulk senders get large ones, a few at a time, as in Homa. The
    others pass them with small quotas from the rest of the pool. A large quota follows the socket's
    traffic: where senders are slow or frozen, it shrinks to a small one.

    Attributes:
        received: The bytes that were read since the last sweep.
        reordered: The charge of what waits in our memory for a gap to fill.
        stretched: By how much the offers exceed the leases.
        waiting: All who wait for a quota.
        large: Those who have a large quota, or are next in line for one.
    """

    __slots__ = (
        "_bulk",
        "_large_quota",
        "_line",
        "_schedule_sweep",
        "_small_quota",
        "free",
        "holders",
        "large",
        "received",
        "reordered",
        "size",
        "stretched",
        "waiting",
    )

    def __init__(self, receive_buffer: int, schedule_sweep: Callable[[], None]) -> None:
        # Linux gives back the memory of read datagrams lazily, up to a quarter of the buffer.
        self.size = receive_buffer * 3 // 4 - min(receive_buffer // 4, MAX_RESERVE)
        self.free = self.size
        self.received = self.reordered = self.stretched = 0
        self.holders: dict[Lease, None] = {}
        self.waiting: set[Lease] = set()
        self.large: set[Lease] = set()
        self._line: OrderedDict[Lease, None] = OrderedDict()  # they wait for enough to be free
        self._bulk: OrderedDict[Lease, None] = OrderedDict()  # and these for a place in `large`
        self._small_quota = max(min(self.size // 6, FIRST_LEASE), SMALL_CHARGE)
        self._large_quota = self._small_quota
        self._schedule_sweep = schedule_sweep

    def handle_read(self, lease: Lease, cost: int, wants_more: bool) -> None:
        """The holder's datagrams, with this much charge, are about to be acknowledged."""
        lease.silent_sweeps = 0
        lease.used += cost
        fair = 0 if self.waiting else self._fair_share(lease)
        if lease.size > fair:
            self._resize(lease, max(fair, lease.size - cost))
        elif not wants_more:
            return
        if wants_more and lease not in self.waiting:
            is_bulk = self._large_quota > self._small_quota and 2 * lease.used >= self._small_quota
            quota = self._large_quota if is_bulk else self._small_quota
            if self.waiting or self.free + lease.size < quota:
                self.waiting.add(lease)
                (self._bulk if is_bulk else self._line)[lease] = None
            else:
                self._grow(lease)
        self._serve()

    def stretch(self, lease: Lease, wanted: int) -> None:
        """Let a lease exceed its part of the buffer by this much, if the bound allows."""
        others = self.stretched - (lease.offer - lease.size)
        self.stretched = others + min(wanted, (MAX_STRETCH - others) * 2 // 3)
        self._offer(lease, lease.size + self.stretched - others)

    def release(self, lease: Lease) -> None:
        self.waiting.discard(lease)
        self.large.discard(lease)
        self._line.pop(lease, None)
        self._bulk.pop(lease, None)
        self.stretch(lease, 0)
        self._resize(lease, 0)
        self._serve()

    def sweep(self) -> None:
        """End the leases of silent holders. Counting sweeps, not time, forgives our own stalls."""
        seconds = min(QUOTA_TIME, ROUND_TIME / (len(self.waiting) + LARGE_QUOTAS))
        quota = min(int(self.received * seconds / SWEEP_INTERVAL), self.size // (LARGE_QUOTAS + 1))
        self._large_quota = quota if quota >= 2 * self._small_quota else self._small_quota
        self.received = 0
        for lease in list(self.holders):
            lease.silent_sweeps += 1
            if lease.silent_sweeps > LEASE_TERM / SWEEP_INTERVAL:
                self.release(lease)
            elif lease.silent_sweeps > 1:  # its holder may be sending to an address that we lost
                lease.announce()
        self._serve()
        if self.holders:
            self._schedule_sweep()

    def _fair_share(self, lease: Lease) -> int:
        return min(max((self.free + lease.size) * 2 // 3, self._small_quota), MAX_LEASE)

    def _grow(self, lease: Lease) -> None:
        wanted = min(self._fair_share(lease), max(4 * lease.size, FIRST_LEASE))
        self._resize(lease, max(wanted, lease.size))

    def _serve(self) -> None:
        line, bulk, large = self._line, self._bulk, self.large
        while self.waiting:
            while bulk and (len(large) < LARGE_QUOTAS or self._large_quota == self._small_quota):
                lease, _ = bulk.popitem(last=False)
                line[lease] = None
                large.add(lease)
            if not line:
                return
            lease = next(iter(line))
            quota = self._large_quota if lease in large else self._small_quota
            if self.free < quota:
                return
            del line[lease]
            self.waiting.remove(lease)
            lease.silent_sweeps = lease.used = 0
            if bulk or lease in large:
                self._resize(lease, max(quota, lease.size))
            else:
                self._grow(lease)
            lease.announce()
        large.clear()

    def _resize(self, lease: Lease, size: int) -> None:
        if size < SMALL_CHARGE:  # no datagram fits, so it would only be stranded
            size = 0
            if lease not in self._line:
                self.large.discard(lease)
        self.free += lease.size - size
        self._offer(lease, lease.offer + size - lease.size)
        lease.size = size

    def _offer(self, lease: Lease, offer: int) -> None:
        if not offer:
            self.holders.pop(lease, None)
        elif not lease.offer:
            self.holders[lease] = None
            self._schedule_sweep()
        lease.offer = offer
