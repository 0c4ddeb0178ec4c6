"""Credit: every grant reserves memory that the receiver really has, so it never has to refuse.

An endpoint's *share* is its unread messages plus the grant that it has not used. Grants and
returns travel in the ordered stream, so each counts exactly once.

A sender without credit says so by announcing its message, or by a BLOCKED frame if the message may
not wait. The receiver knows its credit and its slots, so it sees when a sender cannot announce.
"""

import math
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice

from aioucx.protocol.flow import (
    FLOOR,
    LEAST_CREDIT,
    MAX_CREDIT,
    MESSAGE_OVERHEAD,
    SLOTS,
    Budget,
    ReceiveCredit,
    SendCredit,
    unexpected_frame,
)
from aioucx.protocol.outbox import Outbox
from aioucx.transport.work import MAX_ITEMS
from aioucx.wire.frames import (
    BLOCKED,
    CHANNEL_MASK,
    DECLINE,
    GRANT,
    KIND_MASK,
    RECALL,
    RETURN,
    RTR,
    SLOT,
    SPARE_SLOT,
    BrokenStreamError,
)

SWEEP_INTERVAL = 0.25  # seconds
SWEEP_SIZE = 4 * MAX_ITEMS  # endpoints in one sweep, as most need only a look
IDLE_SWEEPS = 40  # before unused credit is recalled while nobody else needs it
READING_SWEEPS = 2  # after which a reader counts as stalled, and all credit is handed out
STALL_SWEEPS = 16  # before a stall on the budget is reported
STANDING_CREDIT = 3 * 1024  # what even an idle endpoint keeps: two ordinary requests of 1 KiB
STANDING_EXTRA = STANDING_CREDIT - LEAST_CREDIT
ANNOUNCING_GRANT = 64 * 1024  # the most for a sender that can announce nothing more
FIRST_TARGET = 16 * 1024  # the grant after a first deferral
BUSY_TARGET = 256 * 1024  # the grant that steady use earns without any deferral
BLOCKED_INTERVAL = 0.25  # seconds between BLOCKED frames that bring no credit
REFILLS = 4  # while a whole share is read
FAR_REFILLS = 32  # the same on a long path
BUSY_RANK = 256  # an endpoint is busy if fewer refills than this lie between two of its own


class CreditPool(Budget):
    """Divides the budget above the floors."""

    __slots__ = (
        "_report_stall",
        "_stall_reported",
        "granted",
        "refills",
        "schedule_sweep",
        "standing",
        "starved",
        "sweeps",
        "unused",
    )

    def __init__(
        self, size: int, schedule_sweep: Callable[[], None], report_stall: Callable[[], None]
    ) -> None:
        super().__init__(size)
        self.refills = self.sweeps = 0
        self.unused = 0  # grants, above the standing ones, that no unread message has taken up
        self.standing: dict[PooledReceiveCredit, None] = {}  # they keep `STANDING_CREDIT`
        self.granted: OrderedDict[PooledReceiveCredit, None] = OrderedDict()  # part of `unused`
        self.starved: OrderedDict[PooledReceiveCredit, None] = OrderedDict()  # they wait for more
        self.schedule_sweep = schedule_sweep
        self._report_stall = report_stall
        self._stall_reported = False

    @property
    def shared(self) -> int:
        """The budget above the floors and the standing grants."""
        return self.size - self.endpoints * FLOOR - len(self.standing) * STANDING_EXTRA

    def admit(self) -> bool:
        """Standing grants give way to floors, early enough to be back before they are needed."""
        admitted = super().admit()
        while self.standing and self.shared < self.size // 8:
            self.standing.popitem()[0].recall_standing()
        return admitted

    def can_back_standing(self) -> bool:
        return self.free - STANDING_EXTRA >= self.size // 8

    def share_limit(self, share: int) -> int:
        """How far a share may grow.

        Everyone may have an equal part of three quarters, or a quarter of what is left if that is
        less. Demand may take more, but only four fifths of what is free beyond three eighths: half
        of everything for a lone endpoint. A sixteenth always stays for the floors of newcomers.
        """
        available = self.free + share
        kept = self.shared * 3 // 8
        equal_part = min(2 * kept // max(self.endpoints, 1), (available - self.size // 16) // 4)
        return max(equal_part, (available - max(kept, self.size // 16)) * 4 // 5, 0)

    def grant_limit(self, unused: int) -> int:
        """How far an unused grant may grow: all together stay within half, and leave some."""
        return LEAST_CREDIT + max(self.shared // 2 - self.unused + unused, 0) // 2

    def welcome_grant(self) -> int:
        """What a new endpoint gets unasked, so that its first sends need not wait for us."""
        return (self.size // 32 - self.unused) // 8 if self.free > self.size // 2 else 0

    def serve_starved(self, count: int) -> None:
        for credit in list(islice(self.starved, count)):
            self.starved.move_to_end(credit)
            credit.refill()

    def sweep(self) -> None:
        """Recall idle credit, and offer it to those who wait."""
        self.sweeps += 1
        pressed = bool(self.starved) or not self.unused <= self.shared // 4 <= self.free
        for credit in list(islice(self.granted, SWEEP_SIZE)):
            self.granted.move_to_end(credit)
            credit.recall_if_idle(1 if pressed else IDLE_SWEEPS)
        self.serve_starved(SWEEP_SIZE)
        stalled = [credit.count_stall() for credit in islice(self.starved, SWEEP_SIZE)]
        if not stalled:
            self._stall_reported = False
        elif max(stalled) >= STALL_SWEEPS and not self._stall_reported:
            self._stall_reported = True
            self._report_stall()
        if self.granted or self.starved:
            self.schedule_sweep()


class PooledReceiveCredit(ReceiveCredit):
    """One peer's share of the pool."""

    __slots__ = (
        "_closed",
        "_due",
        "_far",
        "_idle_sweeps",
        "_last_refill",
        "_least",
        "_pool",
        "_read_in",
        "_recalling",
        "_slots",
        "_spares_taken",
        "_stalled_sweeps",
        "_target",
        "_unused",
        "_used",
        "granted",
        "share",
    )

    def __init__(self, pool: CreditPool, outbox: Outbox) -> None:
        super().__init__(pool, outbox)
        self.granted = LEAST_CREDIT  # what the peer may still send, or has on its way
        self.share = LEAST_CREDIT  # what the pool has set aside, the floor's part included
        self._pool = pool
        self._least = LEAST_CREDIT  # the share that it keeps however idle it is
        self._slots = SLOTS
        self._spares_taken = 0  # a bit for each channel
        self._target = LEAST_CREDIT  # the grant that the peer's demand has earned
        self._unused = 0  # our part of `pool.unused`
        self._due = 1  # bytes to be released before the next refill
        self._used = self._idle_sweeps = self._stalled_sweeps = 0
        self._last_refill = -BUSY_RANK
        self._read_in = -READING_SWEEPS  # the last sweep interval in which the reader was at work
        self._recalling = self._closed = False
        self._far = False  # its credit is mostly on the path, so that any delay in a grant shows
        if (welcome := pool.welcome_grant()) > FLOOR:
            self._target = welcome
        self.refill()

    @property
    def connection_id(self) -> int:
        return self._outbox.counters.id

    def admit(self, flags: int, cost: int, expected: bool) -> bool:
        if flags & SLOT:
            self._take_slot(flags)
        return self.admit_batch(cost)

    def admit_batch(self, cost: int) -> bool:
        if cost > self.granted:
            raise BrokenStreamError("it sent more than its credit")
        self.granted -= cost
        self._used += cost
        self._enqueue(cost)
        if not self._slots and self._is_mute():
            self.refill()
        return True

    def admit_expected(self, cost: int) -> bool:
        if cost > self.granted:
            raise BrokenStreamError("it sent more than its credit")
        self.granted -= cost
        self._used += cost
        self._due -= cost
        if self._due <= 0:
            self._handle_due()
        elif not self._slots and self._is_mute():
            self.refill()
        return True

    def reserve(self, cost: int) -> bool:
        limit = self._limit()
        if self.queued + self.granted + cost > limit or self._is_draining(limit):
            return False
        self._stalled_sweeps = 0
        self._enqueue(cost)
        self._book()
        return True

    def release(self, cost: int) -> None:
        self.queued -= cost
        self._pool.queued -= cost
        self._due -= cost
        if self._due <= 0:
            self._handle_due()

    def handle_demand(self, cost: int, far: bool) -> None:
        self._far = far
        self._target = min(max(2 * self._target, 4 * cost, FIRST_TARGET), self._pool.size // 4)
        self._used += min(cost, self._pool.size)
        self._stalled_sweeps = 0
        self.refill()
        self._outbox.send_grant()

    def return_slot(self, flags: int) -> int:
        if flags & SPARE_SLOT:
            self._spares_taken &= ~_channel_bit(flags)
            return flags & (SLOT | SPARE_SLOT | CHANNEL_MASK)
        self._slots += 1
        return SLOT

    def handle_frame(self, code: int, word: int) -> None:
        if self._closed:
            return
        if code != RETURN or word > self.granted:
            raise unexpected_frame(code)
        self.granted -= word
        self._recalling = False
        self.refill()
        self._pool.serve_starved(2)

    def refill(self) -> None:
        """Give back what reading has freed, pull what now fits, and top the grant up."""
        pool, starved = self._pool, False
        if not self._closed:
            if self._least == LEAST_CREDIT and pool.can_back_standing():
                pool.standing[self] = None
                self._least, self._target = STANDING_CREDIT, max(self._target, STANDING_CREDIT)
                self._book()
            waiting, mute = self.pull() > 0, self._is_mute()
            self._grant(self._deserved_grant(waiting, mute))
            if mute:
                self._outbox.send_grant()
            starved = waiting or (mute and self._is_mute())
        if starved:
            pool.starved[self] = None
            pool.schedule_sweep()
        else:
            pool.starved.pop(self, None)
        self._book()
        step = self.share // (FAR_REFILLS if self._far else REFILLS)
        self._due = 1 if self._closed else min(step, self._target)
        if not self._unused and self.share > self._least:  # no sweep will come to shrink it
            self._due = min(self._due, self.share - self._least)

    def recall_if_idle(self, sweeps: int) -> None:
        self._idle_sweeps = self._idle_sweeps + 1 if self._used < self._target // 16 else 0
        if self._idle_sweeps >= sweeps:
            self._target = max(2 * self._used, self._least)
            self.refill()
            self._recall()
        self._used = 0

    def recall_standing(self) -> None:
        if self._target == self._least:
            self._target = LEAST_CREDIT
        self._least, self._due = LEAST_CREDIT, 1
        self._book()
        self._recall()

    def count_stall(self) -> int:
        self._stalled_sweeps += 1
        return self._stalled_sweeps

    def close(self) -> None:
        self._closed = True
        self.granted = self._outbox.held_grant = 0
        self._least = LEAST_CREDIT
        self._pool.standing.pop(self, None)
        self.refill()
        self._pool.serve_starved(2)

    def _handle_due(self) -> None:
        pool = self._pool
        pool.refills += 1
        if pool.refills - self._last_refill < BUSY_RANK and self._target < BUSY_TARGET:
            self._target *= 2
        self._last_refill, self._read_in = pool.refills, pool.sweeps
        self._stalled_sweeps = 0
        if self._target == self.share == STANDING_CREDIT == self._least and not pool.starved:
            # One of many that speak now and then: its share stays, and so do the pool's books.
            self._grant(STANDING_CREDIT - self.queued)
            self._due = min(STANDING_CREDIT // 4, STANDING_CREDIT // 2 - self._outbox.held_grant)
            if self._slots:
                return
        self.refill()
        if pool.starved:
            pool.serve_starved(1)

    def _take_slot(self, flags: int) -> None:
        if flags & SPARE_SLOT and not self._spares_taken & _channel_bit(flags):
            self._spares_taken |= _channel_bit(flags)
        elif flags & SPARE_SLOT or not self._slots:
            raise BrokenStreamError("an announcement has no slot")
        else:
            self._slots -= 1

    def _is_mute(self) -> bool:
        """Whether the peer may be waiting, with no means to announce its message."""
        return not self._slots and self.granted - self._outbox.held_grant < MESSAGE_OVERHEAD

    def _deserved_grant(self, waiting: bool, mute: bool) -> int:
        """Deferred messages come before grants, except that announcing may go a little further."""
        deserved = self._least - self.queued
        if mute or (self._target > self._least and not waiting):
            limit = self._limit()
            most = self._pool.grant_limit(self._unused) + self._least - LEAST_CREDIT
            if not (waiting or self._is_draining(limit)):
                deserved = max(deserved, min(self._target, most, limit - self.queued))
            if mute:
                further = limit + (limit - self._least) // 16 - self.queued
                deserved = max(deserved, min(ANNOUNCING_GRANT, most, further))
        return deserved

    def _grant(self, total: int) -> None:
        """Top the grant up. While the peer has most of a small one, the rest can be held back."""
        outbox = self._outbox
        if total > self.granted:
            outbox.held_grant += total - self.granted
            self.granted = total
        if self.granted > FIRST_TARGET or 2 * outbox.held_grant >= self.granted:
            outbox.send_grant()

    def _recall(self) -> None:
        if self.granted > self._target and not self._recalling:
            self._recalling = True
            self._outbox.write_control(RECALL, self._target)

    def _is_draining(self, limit: int) -> bool:
        """Whether the reader is at work on a backlog, so that waiting will make a larger grant.

        Each grant wakes the sender, and a trickle of small ones costs more than the messages.
        """
        reading = self._pool.sweeps - self._read_in < READING_SWEEPS
        return reading and self.queued > limit // 4 and not self._far

    def _limit(self) -> int:
        return self._least + self._pool.share_limit(self.share - self._least)

    def _book(self) -> None:
        """Make the pool's books agree with ours."""
        pool = self._pool
        share = max(self._least, self.queued + self.granted)
        if self._closed:  # the floor has gone back, so it no longer pays for a part
            share = self.queued + LEAST_CREDIT
        pool.free += self.share - share
        self.share = share
        unused = max(self.granted - self._least, 0)
        pool.unused += unused - self._unused
        self._unused = unused
        if not unused:
            pool.granted.pop(self, None)
        elif self not in pool.granted:
            pool.granted[self] = None
            pool.schedule_sweep()


class PooledSendCredit(SendCredit):
    """What one peer has granted us."""

    __slots__ = ("_rest_ends", "_slots", "_spares")

    def __init__(self, outbox: Outbox) -> None:
        super().__init__(outbox)
        self.available = LEAST_CREDIT
        self._slots = SLOTS
        self._rest_ends = math.inf  # while `paused`: when the next BLOCKED may be sent
        self._spares = -1  # a bit for each channel

    def pay(self, cost: int) -> int | None:
        if cost > self.available:
            return None
        self.available -= cost
        return 0

    def pay_push(self, cost: int, keep: int) -> bool:
        return cost + keep <= self.available and self.pay(cost) is not None

    def pay_announcement(self, channel: int) -> int | None:
        """Slots are for when credit is short. The least credit is kept for a small message.

        The last slot comes after it all the same, because a slot tells the peer that we are short.
        """
        kept = LEAST_CREDIT if self._slots > 1 else 0
        if self.available >= MESSAGE_OVERHEAD + kept:
            return self.pay(MESSAGE_OVERHEAD)
        if self._slots:
            self._slots -= 1
            return SLOT
        if self._spares & _channel_bit(channel):
            self._spares &= ~_channel_bit(channel)
            return SLOT | SPARE_SLOT
        return None

    def report_blocked(self, cost: int) -> None:
        if not self.paused:
            self.paused, self._rest_ends = True, math.inf
            self._outbox.write_control(BLOCKED, cost)

    def poll_timer(self, now: float) -> float:
        self._rest_ends = min(self._rest_ends, now + BLOCKED_INTERVAL)
        self.paused = now < self._rest_ends
        return self._rest_ends if self.paused else math.inf

    def handle_frame(self, code: int, word: int) -> None:
        if code == GRANT:
            self.available = min(self.available + word, MAX_CREDIT)
            self.paused = False
        elif code == RECALL:
            returned = max(self.available - word, 0)
            self.available -= returned
            self._outbox.write_control(RETURN, returned)
        elif code & KIND_MASK not in (RTR, DECLINE):
            raise unexpected_frame(code)
        elif code & SPARE_SLOT:
            self._spares |= _channel_bit(code)
        else:
            self._slots += 1


def _channel_bit(code: int) -> int:
    return 1 << ((code & CHANNEL_MASK) >> 8)
