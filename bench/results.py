"""What a run found."""

import os
import platform
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from bench.job import Sample
from bench.plan import STACKS, WORKS

FORMAT_VERSION = 1


@dataclass
class Series:
    """The rounds of one stack in one race, at one size."""

    path: str
    work: str
    stack: str
    size: int
    rounds: list[Sample] = field(default_factory=list)

    def values(self, figure: str) -> list[float]:
        return [sample[figure] for sample in self.rounds if figure in sample]

    def median(self, figure: str) -> float:
        return statistics.median(self.values(figure))


@dataclass
class Results:
    """Every series of a run. `skipped` and `failed` say what is absent from them, and why."""

    series: list[Series] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    builds: dict[str, str] = field(default_factory=dict)  # of aioucx: "plain" or "compiled"
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    steal: float = 0.0  # the percentage of CPU time that a hypervisor gave to others meanwhile

    def races(self) -> dict[tuple[str, str], list[Series]]:
        """The series by path and work, in the order run."""
        races: dict[tuple[str, str], list[Series]] = {}
        for series in self.series:
            races.setdefault((series.path, series.work), []).append(series)
        return races

    def describe_builds(self) -> str:
        return ", ".join(f"{stack}: {build} build" for stack, build in self.builds.items())


def strongest_peer(race: list[Series]) -> Series | None:
    """The peer with the best median, if the race has peers and one size."""
    peers = [series for series in race if STACKS[series.stack].role == "peer"]
    if len({series.size for series in peers}) != 1:
        return None
    work = WORKS[peers[0].work]
    best = max if work.more_is_better else min
    return best(peers, key=lambda series: series.median(work.figure))


def describe_machine() -> dict[str, object]:
    """What a reader needs in order to compare two runs."""
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in cpuinfo if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "rmem_max": int(Path("/proc/sys/net/core/rmem_max").read_text()),
        "environment": {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("AIOUCX_", "UCX_", "UCXPY_"))
        },
    }
