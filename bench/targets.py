"""The speed that aioucx aims at, and whether a run reached it."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from aioucx.units import format_size
from bench.plan import BOTTLENECK_RATE, WORKS
from bench.results import Results, Series

_Bound = Literal["<=", ">="]


class _Ratio(NamedTuple):
    """A limit on aioucx's figure over a peer's, for each build that has one."""

    path: str
    work: str
    peer: str
    plain: float | None
    compiled: float


_RATIOS = [
    _Ratio("loopback", "one-core", "streams", plain=0.45, compiled=1.0),
    _Ratio("loopback", "one-core", "picows", plain=None, compiled=1.0),
    _Ratio("loopback", "clients", "streams", plain=0.6, compiled=1.2),
    _Ratio("loopback", "clients", "picows", plain=None, compiled=1.8),
    _Ratio("loopback", "paced", "streams", plain=0.55, compiled=1.0),
    _Ratio("loopback", "incast", "streams", plain=None, compiled=1.0),
    _Ratio("loopback", "incast", "picows", plain=None, compiled=1.0),
    _Ratio("loopback", "incast-1m", "streams", plain=None, compiled=1.0),
    _Ratio("loopback", "incast-1m", "picows", plain=None, compiled=1.0),
    _Ratio("loopback", "burst", "streams", plain=None, compiled=0.6),
    _Ratio("loopback", "round-trip", "streams", plain=None, compiled=1.0),
    _Ratio("loopback", "round-trip", "ucxx-polling", plain=None, compiled=0.7),
    _Ratio("loopback", "rate", "streams", plain=None, compiled=5.0),
    _Ratio("loopback", "64k", "streams", plain=None, compiled=1.0),
    _Ratio("loopback", "16m", "tcp", plain=None, compiled=1.0),
    _Ratio("loopback", "16m", "pyzmq", plain=None, compiled=1.0),
    _Ratio("loopback", "one-core-16m", "tcp", plain=None, compiled=0.9),
    _Ratio("loopback", "blocking", "pyzmq", plain=0.7, compiled=0.7),
    _Ratio("loopback", "blocking-rate", "pyzmq-ipc", plain=None, compiled=1.0),
    _Ratio("loopback", "blocking-64k", "zenoh", plain=None, compiled=1.0),
    _Ratio("loopback", "rpc", "grpc", plain=5.0, compiled=5.0),
    _Ratio("loopback", "rpc-100", "grpc", plain=5.0, compiled=7.0),
    _Ratio("loopback", "fan-out", "pyzmq", plain=2.0, compiled=2.0),
    _Ratio("loopback", "array", "aioucx-bytes", plain=0.9, compiled=0.9),
    _Ratio("ethernet", "16m", "tcp", plain=0.8, compiled=0.8),
    _Ratio("lossy", "round-trip", "tcp", plain=0.1, compiled=0.1),
    _Ratio("lossy", "16m", "tcp", plain=3.0, compiled=3.0),
    *(
        _Ratio(path, work, "streams", plain=None, compiled=limit)
        for path in ("loopback", "ethernet")
        for work, limit in (("tls-round-trip", 0.6), ("tls-rate", 4.0), ("tls-16m", 2.0))
    ),
]
# Ratios to a peer depend on the processor, so the compiled build must also gain this much, on
# loopback, over the compiled build of one commit. They mean nothing beside another baseline.
_GAINS_OVER = "5b45fec"
_GAINS = {"clients": 1.4, "rate": 1.4, "one-core": 1.2, "paced": 1.2, "one-core-16m": 1.2}
DASK_RATIOS = {"loopback": 1.0, "ethernet": 1.0, "lossy": 0.7}  # the most time, over that of TCP
_FAIRNESS = 0.98  # Jain's index, in an incast
_SLOWDOWN = 0.1  # the most by which a race may be slower than the baseline
_THREAD_SHARE = 0.9  # of its speed that a busy worker keeps with `progress="thread"`
_CLIFF = 0.8  # the least bandwidth of a size, as a share of the size below
_STALL_MS = 5.0
_CALL_MS = 20.0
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
    peers = [ratio.peer for ratio in _RATIOS if (ratio.path, ratio.work) == (path, work)]
    return stack in ("aioucx", "baseline", "aioucx-thread", *peers)


def judge(results: Results) -> Iterator[Verdict]:
    """A verdict on each target of the races that aioucx ran at their usual sizes."""
    for (path, work), race in results.races().items():
        ours = [series for series in race if series.stack == "aioucx"]
        if work == "sweep" and len(ours) > 1:
            yield _steepest_cliff(ours)
        elif [series.size for series in ours] == WORKS[work].sizes:
            peers = {series.stack: series for series in race}
            for target in _targets(ours[0], peers, results.builds):
                yield Verdict(path, work, *target)
        if ours and (baseline := [series for series in race if series.stack == "baseline"]):
            yield _against_baseline(ours, baseline)


def _targets(
    ours: Series, peers: dict[str, Series], builds: dict[str, str]
) -> Iterator[tuple[str, _Bound, float, float | None]]:
    figure = WORKS[ours.work].figure
    median = ours.median(figure)
    bound: _Bound = ">=" if WORKS[ours.work].more_is_better else "<="
    for path, work, peer, plain, compiled in _RATIOS:
        limit = compiled if builds["aioucx"] == "compiled" else plain
        if (path, work) == (ours.path, ours.work) and limit is not None:
            ratio = median / peers[peer].median(figure) if peer in peers else None
            yield f"ratio to {peer}", bound, limit, ratio
    both_compiled = builds["aioucx"] == builds.get("baseline") == "compiled"
    if both_compiled and "baseline" in peers and ours.path == "loopback" and ours.work in _GAINS:
        gain = median / peers["baseline"].median(figure)
        yield f"gain, if over {_GAINS_OVER}", ">=", _GAINS[ours.work], gain
    if ours.work in ("incast", "incast-1m"):
        yield "fairness", ">=", _FAIRNESS, ours.median("fairness")
    if "aioucx-thread" in peers:
        share = peers["aioucx-thread"].median(figure) / median
        yield "share kept with the thread", ">=", _THREAD_SHARE, share
    if ours.work in ("ticker", "ping") and ours.path != "bottleneck":
        yield "99th percentile, ms", "<=", _STALL_MS, median * 1e3
    if (ours.path, ours.work) == ("loopback", "rpc-stalls"):
        yield "99th percentile, ms", "<=", _CALL_MS, median * 1e3
    if (ours.path, ours.work) == ("bottleneck", "16m"):
        yield "share of the link", ">=", _LINK_SHARE, median / BOTTLENECK_RATE
        yield "loss, %", "<=", _LOSS_PERCENT, ours.median("loss") * 100


def _against_baseline(ours: list[Series], baseline: list[Series]) -> Verdict:
    """Over several sizes it takes the geometric mean, as the worst of many would be noise."""
    path, work = ours[0].path, ours[0].work
    figure = WORKS[work].figure
    ratio = statistics.geometric_mean(
        new.median(figure) / old.median(figure) for new, old in zip(ours, baseline, strict=True)
    )
    if WORKS[work].more_is_better:
        return Verdict(path, work, "ratio to baseline", ">=", 1 - _SLOWDOWN, ratio)
    return Verdict(path, work, "ratio to baseline", "<=", 1 + _SLOWDOWN, ratio)


def _steepest_cliff(sweep: list[Series]) -> Verdict:
    ratio, size = min(
        (larger.median("bandwidth") / smaller.median("bandwidth"), larger.size)
        for smaller, larger in itertools.pairwise(sweep)
    )
    measure = f"worst step, at {format_size(size)}"
    return Verdict(sweep[0].path, sweep[0].work, measure, ">=", _CLIFF, ratio)
