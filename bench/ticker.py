"""Measures how long a stack holds up its event loop."""

import asyncio
import itertools
from time import monotonic

from bench.patterns.base import TICK, p99


class Ticker:
    """Sleeps for a millisecond, again and again, and notes how late it wakes."""

    def __init__(self) -> None:
        self._wakings: list[float] = []
        self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while True:
            self._wakings.append(monotonic())
            await asyncio.sleep(TICK)

    def lateness(self, start: float, stop: float) -> float:
        """The 99th percentile between two times. A ticker that never woke was late throughout."""
        times = [start, *(time for time in self._wakings if start < time < stop), stop]
        return max(p99([b - a for a, b in itertools.pairwise(times)]) - TICK, 0)
