"""From measured times to cost lines."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aioucx.cli.errors import CommandError
from aioucx.protocol.selection import SEND_FIRST_SIZE

_MIN_FITTED_SIZES = 4


@dataclass(frozen=True)
class Line:
    """A protocol's cost: `overhead + size / bandwidth` seconds."""

    overhead: float
    bandwidth: float

    def cost(self, size: float) -> float:
        """The seconds that a message takes."""
        return self.overhead + size / self.bandwidth


def _candidates(times: Mapping[int, float], sizes: Sequence[int]) -> list[Line]:
    """Each rising line through two of the points, to the three digits that they can support."""
    lines, quickest = [], min(times.values())
    for small, large in itertools.combinations(sizes, 2):
        slope = (times[large] - times[small]) / (large - small)
        if slope > 0:
            # Times bend upward as caches overflow, but no message is quicker than the quickest.
            overhead = max(quickest, times[small] - slope * small)
            lines.append(Line(float(f"{overhead:.3g}"), float(f"{1 / slope:.3g}")))
    if not lines:
        raise CommandError("larger messages took no longer, so no line fits: try more --rounds")
    return lines


def crossover(eager: Line, rendezvous: Line) -> int | None:
    """The size from which rendezvous stays the cheaper, if there is one."""
    gain_per_byte = 1 / eager.bandwidth - 1 / rendezvous.bandwidth
    if gain_per_byte <= 0:
        return None
    return max(0, round((rendezvous.overhead - eager.overhead) / gain_per_byte))


@dataclass(frozen=True)
class Calibration:
    """One-way times by size for each protocol, and their lines."""

    eager_times: Mapping[int, float]
    rndv_times: Mapping[int, float]
    fitted_sizes: list[int]
    eager: Line
    rndv: Line

    @classmethod
    def fit(
        cls, eager_times: Mapping[int, float], rndv_times: Mapping[int, float]
    ) -> "Calibration":
        """Fit both lines to the sizes that they decide: smaller ones always go eagerly.

        The lines are nearly parallel, so fitted one by one they would cross wherever the noise
        put them. Take the pair that chooses best, and of those the nearest to the times.
        """
        sizes = sorted(eager_times)
        fitted = [size for size in sizes if size > SEND_FIRST_SIZE]
        fitted = max(fitted, sizes[-_MIN_FITTED_SIZES:], key=len)

        def badness(lines: tuple[Line, Line]) -> tuple[float, float]:
            chosen_time = misfit = 0.0  # in logarithms, so that every size counts alike
            for size in fitted:
                eager, rndv = (line.cost(size) for line in lines)
                chosen_time += math.log((eager_times if eager < rndv else rndv_times)[size])
                misfit += abs(math.log(eager / eager_times[size]))
                misfit += abs(math.log(rndv / rndv_times[size]))
            return chosen_time, misfit

        pairs = itertools.product(_candidates(eager_times, fitted), _candidates(rndv_times, fitted))
        return cls(eager_times, rndv_times, fitted, *min(pairs, key=badness))

    def settings(self) -> dict[str, float]:
        """The lines as `Config` arguments."""
        return {
            "eager_overhead": self.eager.overhead,
            "eager_bandwidth": self.eager.bandwidth,
            "rndv_overhead": self.rndv.overhead,
            "rndv_bandwidth": self.rndv.bandwidth,
        }
