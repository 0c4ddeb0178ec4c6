"""What was sent and is not yet acknowledged, and which of it is lost.

PSNs here never wrap: only the wire's do. Sets of PSNs are integers used as bitmaps, in which
bit 0 is `acked_psn`, so that a whole train costs one operation.
"""

from collections import deque

from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import copy_of

MAX_OUTSTANDING = 4096  # PSNs; a selective ACK of them all is still a small datagram
REORDERING = 3  # later arrivals that make a gap a loss (RFC 9002)


class SentBatch:
    """Consecutive PSNs that left together, each but the last with `step` bytes."""

    __slots__ = ("charge", "end_offset", "end_psn", "parts", "psn", "sent_at", "step")

    def __init__(
        self,
        psn: int,
        end_psn: int,
        step: int,
        parts: list[Buffer],
        end_offset: int,
        charge: int,
        sent_at: float,
    ) -> None:
        self.psn = psn
        self.end_psn = end_psn
        self.step = step
        self.parts = parts
        self.end_offset = end_offset
        self.charge = charge
        self.sent_at = sent_at

    def own(self) -> Buffer:
        """The payload, from now on in memory that is the batch's own."""
        if len(self.parts) > 1 or not isinstance(self.parts[0], bytes):
            self.parts = [copy_of(self.parts)]
        return self.parts[0]


class SendWindow:
    """The batches in flight."""

    __slots__ = (
        "_repaired",
        "_repairs",
        "_sacked",
        "_tries",
        "acked_psn",
        "batches",
        "charge",
        "lost",
        "next_psn",
    )

    def __init__(self, first_psn: int) -> None:
        self.acked_psn = self.next_psn = first_psn  # everything below `acked_psn` has arrived
        self.batches: deque[SentBatch] = deque()
        self.charge = 0
        self.lost = 0  # to be sent again
        self._sacked = 0
        self._repaired = 0  # sent again, and not known to be lost since
        self._repairs: list[tuple[int, int, int]] = []  # PSN, then next PSN and PING at that time
        self._tries: dict[int, int] = {}

    @property
    def in_flight(self) -> int:
        """How many datagrams the network is thought to hold."""
        return self.next_psn - self.acked_psn - (self._sacked | self.lost).bit_count()

    @property
    def beyond_gap(self) -> int:
        """How many datagrams have arrived ahead of a missing one."""
        return self._sacked.bit_count()

    @property
    def recovering(self) -> bool:
        return bool(self._sacked or self.lost or self._repaired)

    def add(self, batch: SentBatch) -> None:
        self.batches.append(batch)
        self.next_psn = batch.end_psn
        self.charge += batch.charge

    def advance(self, count: int) -> SentBatch | None:
        """Take a cumulative ACK of `count` more PSNs, and return the last batch that it frees."""
        acked_psn = self.acked_psn = self.acked_psn + count
        if self._sacked or self.lost or self._tries:
            self._sacked >>= count
            self.lost >>= count
            self._repaired >>= count
            if not self.recovering:
                self._repairs.clear()
                self._tries.clear()
        batches, batch = self.batches, None
        while batches and batches[0].end_psn <= acked_psn:
            batch = batches.popleft()
            self.charge -= batch.charge
        return batch

    def handle_sack(self, arrived: int) -> int:
        """Take a selective ACK, and return the PSNs that it shows to be lost."""
        self._sacked |= arrived
        self.lost &= ~arrived
        seen_end = self.acked_psn + self._sacked.bit_length()
        # When the newest datagram has arrived, no more evidence will come.
        allowance = REORDERING if seen_end < self.next_psn else 1
        overtaken = sum(1 for _, next_psn, _ in self._repairs if next_psn < seen_end)
        return self._declare_lost(seen_end - allowance, overtaken)

    def handle_ping_answer(self, ping: int, next_psn_then: int) -> int:
        """Return the PSNs that left before a PING, and that its answer still lacks."""
        overtaken = sum(1 for _, _, last_ping in self._repairs if last_ping < ping)
        return self._declare_lost(next_psn_then, overtaken)

    def pop_lost(self, last_ping: int) -> tuple[int, Buffer, int]:
        """The oldest lost PSN, its payload, and how often it has been lost."""
        bit = self.lost & -self.lost
        self.lost ^= bit
        self._repaired |= bit
        psn = self.acked_psn + bit.bit_length() - 1
        self._repairs.append((psn, self.next_psn, last_ping))
        tries = self._tries[psn] = self._tries.get(psn, 0) + 1
        batch = next(batch for batch in self.batches if batch.end_psn > psn)
        start = (psn - batch.psn) * batch.step
        return psn, batch.own()[start : start + batch.step], tries

    def _declare_lost(self, below_psn: int, repairs: int) -> int:
        """Give up on first tries below a PSN, and on that many of the oldest repairs."""
        below = (1 << max(below_psn - self.acked_psn, 0)) - 1
        lost = below & ~(self._sacked | self._repaired | self.lost)
        for psn, _, _ in self._repairs[:repairs]:
            bit = 1 << (psn - self.acked_psn) if psn >= self.acked_psn else 0
            if bit & ~self._sacked:
                lost |= bit
                self._repaired &= ~bit
            else:
                self._tries.pop(psn, None)
        del self._repairs[:repairs]
        self.lost |= lost
        return lost
