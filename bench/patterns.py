"""The timed loops. Every stack runs these same ones, with one awaited call for each message."""

import asyncio
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from bench.job import Job
from bench.stacks.base import Call, Link

_SMALL = bytes(8)  # a greeting, an answer or a ping
_PING_TAG = 1
_TICK = 0.001
_WARM_UP_SHARE = 0.2


@dataclass(frozen=True)
class Span:
    """What one client did while it was timed. The monotonic clock is the same in all processes."""

    start: float
    stop: float
    messages: int
    own_cpu: float
    server_cpu: float
    p99: float | None


class Ticker:
    """Sleeps for a millisecond, again and again, and notes how late it wakes."""

    def __init__(self) -> None:
        self._wakings: list[float] = []
        self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while True:
            self._wakings.append(monotonic())
            await asyncio.sleep(_TICK)

    def lateness(self, start: float, stop: float) -> float:
        """The 99th percentile between two times. A ticker that never woke was late throughout."""
        times = [start, *(time for time in self._wakings if start < time < stop), stop]
        return max(_p99([b - a for a, b in itertools.pairwise(times)]) - _TICK, 0)


async def serve(job: Job, link: Link) -> None:
    """The server's side, which never ends."""
    answer = link.sender(_SMALL if job.pattern != "pingpong" else _payload(job.size))
    receive = link.receiver(job.size)
    await link.receiver(len(_SMALL))()
    await link.sender(_SMALL)()
    async with asyncio.TaskGroup() as tasks:
        if job.pattern == "ping":
            pings = link.tagged(_PING_TAG)
            tasks.create_task(_answer(pings.receiver(len(_SMALL)), 1, pings.sender(_SMALL)))
        await _answer(receive, job.batch, answer)


async def drive(job: Job, link: Link, cpu: Callable[[], tuple[float, float]]) -> Span:
    """A client's side. `cpu` reads the CPU time of this process and of the server."""
    send = link.sender(_payload(job.size))
    answer = link.receiver(job.size if job.pattern == "pingpong" else len(_SMALL))
    # Some stacks connect lazily, so exchange a greeting before anything is timed.
    await link.sender(_SMALL)()
    await link.receiver(len(_SMALL))()
    if job.warm_up:
        await _offer(send, job.batch, answer, job.seconds * _WARM_UP_SHARE)
    own_before, server_before = cpu()
    bulk = asyncio.create_task(_offer(send, job.batch, answer, job.seconds))
    pings = await _ping(link.tagged(_PING_TAG), bulk) if job.pattern == "ping" else []
    times = await bulk
    own, server = cpu()
    if job.pattern == "pingpong":
        pings = [b - a for a, b in itertools.pairwise(times)]
    return Span(
        start=times[0],
        stop=times[-1],
        messages=(len(times) - 1) * job.batch,
        own_cpu=own - own_before,
        server_cpu=server - server_before,
        p99=_p99(pings) if pings else None,
    )


async def _answer(receive: Call, batch: int, answer: Call) -> None:
    messages = range(batch)
    while True:
        for _ in messages:
            await receive()
        await answer()


async def _offer(send: Call, batch: int, answer: Call, seconds: float) -> list[float]:
    """Send batches for `seconds`. Return the time of the start, and of each answer."""
    messages = range(batch)
    times = [monotonic()]
    deadline = times[0] + seconds
    while times[-1] < deadline:
        for _ in messages:
            await send()
        await answer()
        times.append(monotonic())
    return times


async def _ping(link: Link, bulk: asyncio.Task[list[float]]) -> list[float]:
    send, receive = link.sender(_SMALL), link.receiver(len(_SMALL))
    round_trips = []
    while not bulk.done():
        await asyncio.sleep(_TICK)
        start = monotonic()
        await send()
        await receive()
        round_trips.append(monotonic() - start)
    return round_trips


def _payload(size: int) -> bytes:
    return b"\xa5" * size  # not zeros, which would all be one shared page, always in the cache


def _p99(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]
