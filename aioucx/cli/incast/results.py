"""What an incast measures. The fields' names are the keys of its JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

_SIGNIFICANT_BITS = 7  # of a latency, which keeps it within 1%


@dataclass(frozen=True)
class Sample:
    """The receiver at one moment. The counts are totals so far."""

    time: float
    queued_bytes: int
    rnr_naks: int
    messages: int


@dataclass
class Result:
    """One mode's run, in bytes and seconds. What needs a message is `None` if none was read."""

    mode: str
    goodput: float
    message_rate: float
    sent_in_stall: int
    rnr_naks: int
    retransmits: int
    kernel_drops: int
    peak_queued_bytes: int
    peak_memory_growth: int
    latency_median: float | None
    latency_p99: float | None
    fairness: float | None
    endpoint_messages: list[int]
    samples: list[Sample] = field(default_factory=list)


class Latencies:
    """A histogram, as a list of every latency would swamp the memory that is being measured."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, nanoseconds: int) -> None:
        dropped = max(nanoseconds.bit_length() - _SIGNIFICANT_BITS, 0)
        middle = 1 << dropped >> 1
        self._counts[nanoseconds >> dropped << dropped | middle] += 1

    def quantile(self, part: float) -> float | None:
        """The seconds that this part of the latencies does not exceed."""
        remaining = part * self._counts.total()
        for nanoseconds, count in sorted(self._counts.items()):
            remaining -= count
            if remaining <= 0:
                return nanoseconds / 1e9
        return None


def jain_index(counts: Sequence[int]) -> float | None:
    """1 if all counts are equal, down to 1/n if one of n has everything."""
    if not any(counts):
        return None
    return sum(counts) ** 2 / (len(counts) * sum(count**2 for count in counts))
