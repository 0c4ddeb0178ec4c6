"""From measured times to cost lines."""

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
    """The line with the least squared relative error, so that the largest size does not rule."""
    weights = {size: seconds**-2 for size, seconds in times.items()}
    total = sum(weights.values())
    mean_size = sum(weight * size for size, weight in weights.items()) / total
    mean_time = sum(weight * times[size] for size, weight in weights.items()) / total
    covariance = sum(
        weight * (size - mean_size) * (times[size] - mean_time) for size, weight in weights.items()
    )
    if covariance <= 0:
        raise CommandError(
            "larger messages took no longer, so no line fits: "
            "try more --rounds, a quieter machine or a larger recv_budget"
        )
    slope = covariance / sum(weight * (size - mean_size) ** 2 for size, weight in weights.items())
    return Line(max(0.0, mean_time - slope * mean_size), 1 / slope)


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
