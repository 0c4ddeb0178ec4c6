"""Credit: every grant reserves room that the receiver really has, so it never has to refuse.

An endpoint's *share* is its unread messages plus the grant that it has not used. Grants and
returns travel in the ordered stream, so each counts exactly once.
"""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice

from aioucx.protocol.flow import (
    FLOOR,
    LEAST_CREDIT,
    MESSAGE_OVERHEAD,
    SLOTS,
    Budget,
    ReceiveCredit,
    SendCredit,
    unexpected_frame,
)
from aioucx.protocol.outbox import Outbox
from aioucx.wire.frames import (
    DECLINE,
    GRANT,
    KIND_MASK,
    RECALL,
    RETURN,
    RTR,
    SLOT,
    BrokenStreamError,
)

SWEEP_INTERVAL = 0.25  # seconds
SWEEP_SIZE = 500  # accounts in one sweep, to keep a loop turn short
IDLE_SWEEPS = 40  # before unused credit is recalled while nobody else needs it
READING_SWEEPS = 2  # after which a reader counts as stalled, and all room is handed out
STALL_SWEEPS = 16  # before a stall on the budget is reported
FIRST_TARGET = 16 * 1024  # the grant after a first deferral
BUSY_TARGET = 256 * 1024  # the grant that steady use earns without any deferral
BUSY_RANK = 256  # an credit is busy if fewer refills than this lie between two of its own


class CreditPool(Budget):
    """Divides the budget above the floors."""

    def __init__(
        self, size: int, schedule_sweep: Callable[[], None], report_stall: Callable[[], None]
    ) -> None:
        super().__init__(size)
        self.refills = self.sweeps = 0
        self.unused = 0  # grants above the floors that no unread message has taken up
        self.granted: OrderedDict[PooledReceiveCredit, None] = OrderedDict()  # above their floor
        self.starved: OrderedDict[PooledReceiveCredit, None] = OrderedDict()  # they wait for room
        self.schedule_sweep = schedule_sweep
        self._report_stall = report_stall
        self._stall_reported = False

    @property
    def shared(self) -> int:
        """The budget above the floors."""
        return self.size - self.endpoints * FLOOR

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
        pressed = bool(self.starved) or self.unused > self.shared // 4 or self.free < self.size // 4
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
        "_idle_sweeps",
        "_last_refill",
        "_pool",
        "_read_in",
        "_recalling",
        "_spare",
        "_stalled_sweeps",
        "_target",
        "_used",
        "granted",
        "share",
    )

    def __init__(self, pool: CreditPool, outbox: Outbox) -> None:
        super().__init__(pool, outbox)
        self.granted = LEAST_CREDIT  # what the peer may still send, or has on its way
        self.share = LEAST_CREDIT  # what the pool has set aside, the floor's part included
        self._pool = pool
        self._target = LEAST_CREDIT  # the grant that the peer's demand has earned
        self._spare = 0  # our part of `pool.unused`
        self._due = 1  # bytes to be released before the next refill
        self._used = self._idle_sweeps = self._stalled_sweeps = 0
        self._last_refill = -BUSY_RANK
        self._read_in = -READING_SWEEPS  # the last sweep interval in which the reader was at work
        self._recalling = self._closed = False
        if (welcome := pool.welcome_grant()) > FLOOR:
            self._target = welcome
            self.refill()

    def admit(self, flags: int, cost: int, expected: bool) -> bool:
        return self.admit_batch(cost)

    def admit_batch(self, cost: int) -> bool:
        if cost > self.granted:
            raise BrokenStreamError("it sent more than its credit")
        self.granted -= cost
        self._used += cost
        self._enqueue(cost)
        return True

    def admit_expected(self, cost: int) -> bool:
        if cost > self.granted:
            raise BrokenStreamError("it sent more than its credit")
        self.granted -= cost
        self._used += cost
        self._due -= cost
        if self._due <= 0:
            self._handle_due()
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

    def handle_demand(self, cost: int) -> None:
        self._target = min(max(2 * self._target, 4 * cost, FIRST_TARGET), self._pool.size // 4)
        self._used += cost
        self._stalled_sweeps = 0
        self.refill()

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
        pool = self._pool
        waiting = 0 if self._closed else self.pull()
        if waiting:
            pool.starved[self] = None
            pool.schedule_sweep()
        else:
            pool.starved.pop(self, None)
        if not self._closed:
            wanted = LEAST_CREDIT - self.queued
            limit = self._limit() if self._target > LEAST_CREDIT and not waiting else 0
            if limit and not self._is_draining(limit):
                most = min(self._target, pool.grant_limit(self._spare), limit - self.queued)
                wanted = max(wanted, most)
            if wanted > self.granted:
                self._outbox.write_control(GRANT, wanted - self.granted)
                self.granted = wanted
        self._book()
        self._due = 1 if self._closed else min(self.share // 4, self._target)

    def recall_if_idle(self, patience: int) -> None:
        self._idle_sweeps = self._idle_sweeps + 1 if self._used < self._target // 16 else 0
        if self._idle_sweeps >= patience:
            self._target = max(2 * self._used, LEAST_CREDIT)
            self.refill()
            if self.granted > self._target and not self._recalling:
                self._recalling = True
                self._outbox.write_control(RECALL, self._target)
        self._used = 0

    def count_stall(self) -> int:
        self._stalled_sweeps += 1
        return self._stalled_sweeps

    def close(self) -> None:
        self._closed = True
        self.granted = 0
        self.refill()
        self._pool.serve_starved(2)

    def _handle_due(self) -> None:
        pool = self._pool
        pool.refills += 1
        if pool.refills - self._last_refill < BUSY_RANK and self._target < BUSY_TARGET:
            self._target *= 2
        self._last_refill, self._read_in = pool.refills, pool.sweeps
        self._stalled_sweeps = 0
        self.refill()
        if pool.starved:
            pool.serve_starved(1)

    def _is_draining(self, limit: int) -> bool:
        """Whether the reader is at work on a backlog, so that waiting will make a larger grant.

        Each grant wakes the sender, and a trickle of small ones costs more than the messages.
        """
        return self._pool.sweeps - self._read_in < READING_SWEEPS and self.queued > limit // 4

    def _limit(self) -> int:
        return LEAST_CREDIT + self._pool.share_limit(self.share - LEAST_CREDIT)

    def _book(self) -> None:
        """Make the pool's books agree with ours."""
        pool = self._pool
        share = max(self.queued + self.granted, LEAST_CREDIT)
        if self._closed:  # the floor has gone back, so it no longer pays for a part
            share = self.queued + LEAST_CREDIT
        pool.free += self.share - share
        self.share = share
        spare = max(self.granted - LEAST_CREDIT, 0)
        pool.unused += spare - self._spare
        self._spare = spare
        if not spare:
            pool.granted.pop(self, None)
        elif self not in pool.granted:
            pool.granted[self] = None
            pool.schedule_sweep()


class PooledSendCredit(SendCredit):
    """What one peer has granted us."""

    __slots__ = ("_slots",)

    def __init__(self, outbox: Outbox) -> None:
        super().__init__(outbox)
        self.available = LEAST_CREDIT
        self._slots = SLOTS

    def pay(self, cost: int) -> int | None:
        if cost > self.available:
            return None
        self.available -= cost
        return 0

    def pay_push(self, cost: int, keep: int) -> bool:
        return cost + keep <= self.available and self.pay(cost) is not None

    def pay_announcement(self, channel: int) -> int | None:
        # Slots come last, being for when the budget is full, and the least allowance is spared.
        if self.available >= MESSAGE_OVERHEAD + LEAST_CREDIT or not self._slots:
            return self.pay(MESSAGE_OVERHEAD)
        self._slots -= 1
        return SLOT

    def handle_frame(self, code: int, word: int) -> None:
        if code == GRANT:
            self.available += word
        elif code == RECALL:
            returned = max(self.available - word, 0)
            self.available -= returned
            self._outbox.write_control(RETURN, min(returned, 2**64 - 1))
        elif code & KIND_MASK in (RTR, DECLINE):
            self._slots += 1
        else:
            raise unexpected_frame(code)
