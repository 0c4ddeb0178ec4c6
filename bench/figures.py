"""How each figure of a round is shown to people."""

from typing import NamedTuple


class Figure(NamedTuple):
    label: str
    scale: float  # from seconds, bytes and fractions to the label's unit
    more_is_better: bool = False


FIGURES = {
    "round_trip": Figure("round trip, µs", 1e6),
    "rate": Figure("k msg/s", 1e-3, more_is_better=True),
    "bandwidth": Figure("MB/s", 1e-6, more_is_better=True),
    "per_cpu_second": Figure("k msg/CPU s", 1e-3, more_is_better=True),
    "lateness": Figure("p99 lateness, ms", 1e3),
    "p99": Figure("p99, µs", 1e6),
    "fairness": Figure("fairness", 1, more_is_better=True),
    "loss": Figure("loss, %", 100),
    "cpu_per_message": Figure("CPU µs/msg", 1e6),
    "cpu_per_gb": Figure("CPU s/GB", 1),
}


def show(figure: str, value: float) -> str:
    """Three significant digits in the figure's unit, or all the digits of a large number."""
    scaled = value * FIGURES[figure].scale
    return f"{scaled:,.0f}" if scaled >= 100 else f"{scaled:#.3g}"
