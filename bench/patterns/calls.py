"""Remote calls of a method that gives its argument back, by several tasks through one client."""

import asyncio
import itertools
from collections.abc import Sequence
from functools import partial
from time import monotonic

from bench.job import Job
from bench.patterns.base import Offer, Tally, record
from bench.stacks.base import BaseStack


async def listen(stack: BaseStack, job: Job) -> list[int]:
    async def echo(value: object) -> object:
        return value

    return [await stack.serve_calls(echo)]


async def connect(stack: BaseStack, job: Job, ports: Sequence[int]) -> Offer:
    value = record(job.size)
    call = partial(await stack.caller(ports[0]), value)
    assert await call() == value

    async def keep_calling(seconds: float) -> list[float]:
        times = [monotonic()]
        while times[-1] < times[0] + seconds:
            await call()
            times.append(monotonic())
        return times

    async def offer(seconds: float) -> Tally:
        times = await asyncio.gather(*(keep_calling(seconds) for _ in range(job.connections)))
        round_trips = [b - a for each in times for a, b in itertools.pairwise(each)]
        return Tally(times[0][0], max(each[-1] for each in times), len(round_trips), round_trips)

    return offer
