"""From the time at which each iteration ended to the columns of a result."""

import itertools
import statistics
from dataclasses import dataclass

from aioucx.cli.perftest.plan import Pattern, Plan
from aioucx.units import MIB

_MEDIAN_SAMPLES = 10_000  # sorting more would disturb the test that is running


@dataclass(frozen=True)
class Row:
    """One line of results. An average is since the line before; overall is since the start."""

    size: int
    iterations: int
    latency_median_us: float
    latency_average_us: float
    latency_overall_us: float
    bandwidth_average_mib_s: float
    bandwidth_overall_mib_s: float
    message_rate_average: float
    message_rate_overall: float


class Meter:
    """The clock of one run. Lanes append the time to `stamps` as each iteration ends."""

    def __init__(self, plan: Plan, started: float) -> None:
        self.stamps: list[float] = []
        self._size = plan.size
        self._messages_per_iteration = 2 if plan.test.pattern is Pattern.PING_PONG else 1
        self._started = self._last_row = started
        self._recent = [started]
        self._iterations = 0

    def progress_row(self) -> Row:
        """The line for what `stamps` has gathered, which must be something."""
        since, self._last_row = self._last_row, self.stamps[-1]
        iterations = self._take_stamps()
        return self._row((self._last_row - since) / iterations, self._last_row)

    def final_row(self, ended: float) -> Row:
        """The line for the whole run."""
        self._take_stamps()
        return self._row((ended - self._started) / self._iterations, ended)

    def _take_stamps(self) -> int:
        taken = len(self.stamps)
        self._iterations += taken
        self._recent = (self._recent + self.stamps[-_MEDIAN_SAMPLES:])[-_MEDIAN_SAMPLES:]
        self.stamps.clear()
        return taken

    def _row(self, average_iteration: float, now: float) -> Row:
        gaps = [later - earlier for earlier, later in itertools.pairwise(self._recent)]
        median = statistics.median(gaps) / self._messages_per_iteration
        average = average_iteration / self._messages_per_iteration
        overall = (now - self._started) / self._iterations / self._messages_per_iteration
        return Row(
            self._size,
            self._iterations,
            *(seconds * 1e6 for seconds in (median, average, overall)),
            *(self._size / MIB / seconds for seconds in (average, overall)),
            *(1 / seconds for seconds in (average, overall)),
        )
