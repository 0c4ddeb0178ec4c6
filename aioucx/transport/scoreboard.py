"""Which of the datagrams in flight have arrived, are lost, or were sent again.

Sets of PSNs are integers used as bitmaps, in which bit 0 is the oldest PSN in flight, so that a
whole train costs one operation.
"""

import math
from bisect import bisect_left, bisect_right
from operator import itemgetter

from aioucx.transport.rtt import MAX_PROBE_INTERVAL

REORDERING = 3  # later arrivals that make a gap a loss (RFC 9002)
BLOCKED_TRIES = 10  # repairs of one datagram, all lost, that chance hardly explains
_time, _below_psn = itemgetter(0), itemgetter(1)
_next_psn_then, _ping_then = itemgetter(1), itemgetter(2)


class Scoreboard:
    """It exists only from the first sign of a gap until the last gap has closed.

    Attributes:
        sacked: The PSNs that have arrived beyond a gap.
        lost: Those to be sent again.
        lost_at: When to call `poll_lost`.
        blocked_for: For how many seconds every repair of the oldest PSN has been lost. Only an
            answer leads to a repair, so the peer was there all that time.
    """

    __slots__ = (
        "_acked_psn",
        "_repaired",
        "_repairs",
        "_suspected",
        "_tries",
        "blocked_for",
        "lost",
        "lost_at",
        "sacked",
    )

    def __init__(self, acked_psn: int) -> None:
        self.sacked = self.lost = 0
        self.lost_at = math.inf
        self.blocked_for = 0.0
        self._acked_psn = acked_psn
        self._repaired = 0  # sent again, and not known to be lost since
        self._suspected: list[tuple[float, int]] = []  # from that time, gaps below this PSN
        self._repairs: list[tuple[int, int, int]] = []  # PSN, then next PSN and PING at that time
        self._tries: dict[int, tuple[int, float]] = {}  # by PSN: how many repairs, and the last

    @property
    def is_blocked(self) -> bool:
        """Whether the oldest PSN was lost so often that the path seems unable to carry it."""
        return self._tries.get(self._acked_psn, (0, 0.0))[0] >= BLOCKED_TRIES

    def advance(self, count: int) -> bool:
        """Take a cumulative ACK of `count` more PSNs, and say whether any gap is left."""
        self._acked_psn += count
        self.sacked >>= count
        self.lost >>= count
        self._repaired >>= count
        self.blocked_for = 0.0
        self._forget_suspicions(bisect_right(self._suspected, self._acked_psn, key=_below_psn))
        return bool(self.sacked or self.lost or self._repaired or self._suspected)

    def only_late(self, arrived: int, too_soon: float) -> list[int]:
        """Which of these PSNs were given up in error. Ask before their ACK is taken.

        Such a one has not been repaired yet, or only after `too_soon`, so that its first try must
        be what has arrived.
        """
        doubted, late = arrived & (self.lost | self._repaired) & ~self.sacked, []
        while doubted:
            index = doubted.bit_length() - 1
            doubted ^= 1 << index
            tries, repaired_at = self._tries.get(self._acked_psn + index, (0, math.inf))
            if tries <= 1 and repaired_at > too_soon:
                late.append(self._acked_psn + index)
        return late

    def timeable_psn(self, arrived: int) -> int | None:
        """The newest PSN of a selective ACK, if it is news and left only once."""
        psn = self._acked_psn + arrived.bit_length() - 1
        if arrived.bit_length() <= self.sacked.bit_length() or psn in self._tries:
            return None
        return psn

    def handle_sack(self, arrived: int, next_psn: int, grace: float, now: float) -> int:
        """Take a selective ACK, and return the PSNs that are now lost."""
        self.sacked |= arrived
        self.lost &= ~arrived
        seen_end = self._acked_psn + self.sacked.bit_length()
        # When the newest datagram has arrived, no more evidence will come.
        self._suspect(seen_end - (REORDERING if seen_end < next_psn else 1), now + grace)
        return self.poll_lost(now, bisect_left(self._repairs, seen_end, key=_next_psn_then))

    def handle_ping_answer(self, ping: int, next_psn_then: int, grace: float, now: float) -> int:
        """Suspect what left before a PING and is still missing. Return the PSNs that are lost."""
        self._suspect(next_psn_then, now + grace)
        return self.poll_lost(now, bisect_left(self._repairs, ping, key=_ping_then))

    def poll_lost(self, now: float, repairs: int = 0) -> int:
        """Give up on the gaps whose time is over, and on that many of the oldest repairs."""
        due = bisect_right(self._suspected, now, key=_time)
        below_psn = self._suspected[due - 1][1] if due else self._acked_psn
        self._forget_suspicions(due)
        return self._declare_lost(below_psn, repairs)

    def pop_lost(self, next_psn: int, last_ping: int, now: float) -> tuple[int, int]:
        """The oldest lost PSN, which is repaired now, and how often it has been lost."""
        bit = self.lost & -self.lost
        self.lost ^= bit
        self._repaired |= bit
        psn = self._acked_psn + bit.bit_length() - 1
        self._repairs.append((psn, next_psn, last_ping))
        tries, tried_at = self._tries.get(psn, (0, now))
        self._tries[psn] = tries + 1, now
        if bit == 1:  # a long pause is a stall of the loop, or a partition
            self.blocked_for += min(now - tried_at, 2 * MAX_PROBE_INTERVAL)
        return psn, tries + 1

    def _suspect(self, below_psn: int, lost_at: float) -> None:
        suspected = self._suspected
        if not suspected:
            if below_psn > self._acked_psn:
                suspected.append((lost_at, below_psn))
        elif below_psn > suspected[-1][1]:
            suspected.append((max(lost_at, suspected[-1][0]), below_psn))

    def _forget_suspicions(self, count: int) -> None:
        del self._suspected[:count]
        self.lost_at = self._suspected[0][0] if self._suspected else math.inf

    def _declare_lost(self, below_psn: int, repairs: int) -> int:
        below = (1 << max(below_psn - self._acked_psn, 0)) - 1
        lost = below & ~(self.sacked | self._repaired | self.lost)
        for psn, _, _ in self._repairs[:repairs]:
            bit = 1 << (psn - self._acked_psn) if psn >= self._acked_psn else 0
            if bit & ~self.sacked:
                lost |= bit
                self._repaired &= ~bit
            else:
                self._tries.pop(psn, None)
        del self._repairs[:repairs]
        self.lost |= lost
        return lost
