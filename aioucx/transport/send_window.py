"""What was sent and is not yet acknowledged. PSNs here never wrap: only the wire's do."""

from bisect import bisect_right
from operator import attrgetter

from aioucx.transport.scoreboard import Scoreboard
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import copy_of

_end_psn = attrgetter("end_psn")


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
    """The batches in flight.

    Attributes:
        gaps: `None` for as long as everything arrives in order.
    """

    __slots__ = ("acked_psn", "batches", "charge", "gaps", "next_psn")

    def __init__(self, first_psn: int) -> None:
        self.acked_psn = self.next_psn = first_psn  # everything below `acked_psn` has arrived
        self.batches: list[SentBatch] = []  # an empty deque would take 760 bytes
        self.charge = 0
        self.gaps: Scoreboard | None = None

    @property
    def in_flight(self) -> int:
        """How many datagrams the network is thought to hold."""
        outstanding, gaps = self.next_psn - self.acked_psn, self.gaps
        return outstanding if gaps is None else outstanding - (gaps.sacked | gaps.lost).bit_count()

    @property
    def beyond_gap(self) -> int:
        """How many datagrams have arrived ahead of a missing one."""
        return 0 if self.gaps is None else self.gaps.sacked.bit_count()

    def add(self, batch: SentBatch) -> None:
        self.batches.append(batch)
        self.next_psn = batch.end_psn
        self.charge += batch.charge

    def advance(self, count: int) -> SentBatch | None:
        """Take a cumulative ACK of `count` more PSNs, and return the last batch that it frees."""
        acked_psn = self.acked_psn = self.acked_psn + count
        if self.gaps is not None and not self.gaps.advance(count):
            self.gaps = None
        last, freed = None, 0
        for batch in self.batches:
            if batch.end_psn > acked_psn:
                break
            self.charge -= batch.charge
            last, freed = batch, freed + 1
        del self.batches[:freed]
        return last

    def open_gaps(self) -> Scoreboard:
        if self.gaps is None:
            self.gaps = Scoreboard(self.acked_psn)
        return self.gaps

    def batch_of(self, psn: int) -> SentBatch:
        return self.batches[bisect_right(self.batches, psn, key=_end_psn)]

    def payload_of(self, psn: int) -> Buffer:
        batch = self.batch_of(psn)
        start = (psn - batch.psn) * batch.step
        return batch.own()[start : start + batch.step]
