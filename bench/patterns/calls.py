"""Remote calls of a method that gives its argument back, by several tasks through one client."""

import asyncio
import itertools
from collections.abc import Sequence
from functools import partial
from time import monotonic

from bench.job import Job
from bench.patterns.base import Offer, Tally, record
from bench.stacks.base import BaseStack, Method


async def echo(value: object) -> object:
    return value


async def listen(stack: BaseStack, job: Job) -> list[int]:
    return [await stack.serve_calls(echo)]


async def connect(stack: BaseStack, job: Job, ports: Sequence[int]) -> Offer:
    call, value = await stack.caller(ports[0]), record(job.size)
    assert await call(value) == value
    return partial(keep_calling, job, call)


async def keep_calling(job: Job, call: Method, seconds: float) -> Tally:
    value = record(job.size)

    async def time_calls() -> list[float]:
        times = [monotonic()]
        while times[-1] < times[0] + seconds:
            await call(value)
            times.append(monotonic())
        return times

    times = await asyncio.gather(*(time_calls() for _ in range(job.connections)))
    round_trips = [b - a for each in times for a, b in itertools.pairwise(each)]
    return Tally(times[0][0], max(each[-1] for each in times), len(round_trips), round_trips)
