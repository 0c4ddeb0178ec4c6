"""The speed that aioucx aims at, and whether a run reached it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from aioucx.units import format_size
from bench.plan import BOTTLENECK_RATE, WORKS
from bench.results import Results, Series

_Bound = Literal["<=", ">="]

_RATIOS: list[tuple[str, str, _Bound, float, str]] = [
    ("loopback", "round-trip", "<=", 0.5, "streams"),
    ("loopback", "round-trip", "<=", 0.9, "ucxx-polling"),
    ("loopback", "rate", ">=", 3.5, "streams"),
    ("loopback", "64k", ">=", 0.9, "streams"),
    ("loopback", "16m", ">=", 0.9, "tcp"),
    ("loopback", "16m", ">=", 1.0, "pyzmq"),
    ("ethernet", "16m", ">=", 0.8, "tcp"),
    ("lossy", "round-trip", "<=", 0.1, "tcp"),
    ("lossy", "16m", ">=", 3.0, "tcp"),
]
_CLIFF = 0.8  # the least bandwidth of a size, as a share of the size below
_STALL_MS = 5.0
_LINK_SHARE = 0.8
_LOSS_PERCENT = 2.0


@dataclass(frozen=True)
class Verdict:
    """One target: `value` must be within `limit`. It is `None` if the peer did not run."""

    path: str
    work: str
    measure: str
    bound: _Bound
    limit: float
    value: float | None

    @property
    def met(self) -> bool | None:
        if self.value is None:
            return None
        return self.value <= self.limit if self.bound == "<=" else self.value >= self.limit


def decides_a_target(path: str, work: str, stack: str) -> bool:
    """Whether a verdict on this race depends on the stack."""
    peers = [peer for *race, _, _, peer in _RATIOS if race == [path, work]]
    return stack in ("aioucx", "baseline", *peers)


def judge(results: Results) -> Iterator[Verdict]:
    """A verdict on each target of the races that aioucx ran at their usual sizes."""
    for (path, work), race in results.races().items():
        ours = [series for series in race if series.stack == "aioucx"]
        if work == "sweep" and len(ours) > 1:
            yield _steepest_cliff(ours)
        elif [series.size for series in ours] == WORKS[work].sizes:
            peers = {series.stack: series for series in race}
            for target in _targets(ours[0], peers):
                yield Verdict(path, work, *target)


def _targets(
    ours: Series, peers: dict[str, Series]
) -> Iterator[tuple[str, _Bound, float, float | None]]:
    figure = WORKS[ours.work].figure
    median = ours.median(figure)
    for path, work, bound, limit, peer in _RATIOS:
        if (path, work) == (ours.path, ours.work):
            ratio = median / peers[peer].median(figure) if peer in peers else None
            yield f"ratio to {peer}", bound, limit, ratio
    if ours.work in ("ticker", "ping") and ours.path != "bottleneck":
        yield "99th percentile, ms", "<=", _STALL_MS, median * 1e3
    if (ours.path, ours.work) == ("bottleneck", "16m"):
        yield "share of the link", ">=", _LINK_SHARE, median / BOTTLENECK_RATE
        yield "loss, %", "<=", _LOSS_PERCENT, ours.median("loss") * 100
    if baseline := peers.get("baseline"):
        # We have not slowed down if our median is no worse than the baseline's worst round.
        scale = baseline.median(figure)
        rounds = [value / scale for value in baseline.values(figure)]
        if WORKS[ours.work].more_is_better:
            yield "ratio to baseline", ">=", min(rounds), median / scale
        else:
            yield "ratio to baseline", "<=", max(rounds), median / scale


def _steepest_cliff(sweep: list[Series]) -> Verdict:
    ratio, size = min(
        (larger.median("bandwidth") / smaller.median("bandwidth"), larger.size)
        for smaller, larger in itertools.pairwise(sweep)
    )
    measure = f"worst step, at {format_size(size)}"
    return Verdict(sweep[0].path, sweep[0].work, measure, ">=", _CLIFF, ratio)
