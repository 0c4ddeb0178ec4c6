"""From measured times to cost lines."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from aioucx.cli.errors import CommandError


@dataclass(frozen=True)
class Line:
    """A protocol's cost: `overhead + size / bandwidth` seconds."""

    overhead: float
    bandwidth: float

    def cost(self, size: float) -> float:
        """The seconds that a message takes."""
        return self.overhead + size / self.bandwidth


def fit_line(times: Mapping[int, float]) -> Line:
    """Of the lines through two of the points, the one that misses the rest by the least factor.

    Least squares would let the largest size, or one disturbed measurement, decide.
    """
    lines = []
    for small, large in itertools.combinations(sorted(times), 2):
        slope = (times[large] - times[small]) / (large - small)
        if slope > 0:
            lines.append(Line(max(0.0, times[small] - slope * small), 1 / slope))
    if not lines:
        raise CommandError("larger messages took no longer, so no line fits: try more --rounds")
    return min(
        lines, key=lambda line: sum(abs(math.log(line.cost(size) / times[size])) for size in times)
    )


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
    eager: Line
    rndv: Line

    @classmethod
    def fit(
        cls, eager_times: Mapping[int, float], rndv_times: Mapping[int, float]
    ) -> "Calibration":
        """Fit both lines."""
        return cls(eager_times, rndv_times, fit_line(eager_times), fit_line(rndv_times))

    def settings(self) -> dict[str, float]:
        """The lines as `Config` arguments, to the three digits that a measurement can support."""
        settings = {
            "eager_overhead": self.eager.overhead,
            "eager_bandwidth": self.eager.bandwidth,
            "rndv_overhead": self.rndv.overhead,
            "rndv_bandwidth": self.rndv.bandwidth,
        }
        return {name: float(f"{value:.3g}") for name, value in settings.items()}
