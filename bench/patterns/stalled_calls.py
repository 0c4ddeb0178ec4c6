"""`calls`, one at a time, on a client with a history of time-outs and with streams that stand."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from functools import partial

from aioucx import rpc
from bench.job import Job
from bench.patterns import calls
from bench.patterns.base import Offer, Tally, payload
from bench.stacks.base import HOST, BaseStack

_TIME_OUTS = 2000
_STREAMS = 20
_REPLY = payload(100_000)
_REPLY_DELAY = 0.002  # seconds
_DEADLINES = (0.001, 0.002, 0.003)  # seconds: before the reply, and as it travels


async def listen(stack: BaseStack, job: Job) -> list[int]:
    async def late() -> bytes:
        await asyncio.sleep(_REPLY_DELAY)
        return _REPLY

    async def endless() -> AsyncIterator[bytes]:
        while True:
            yield _REPLY

    methods = {"echo": calls.echo, "late": late, "endless": endless}
    return [(await rpc.serve(methods, HOST)).port]


async def connect(stack: BaseStack, job: Job, ports: Sequence[int]) -> Offer:
    client, deadlines = rpc.Client(HOST, ports[0]), itertools.cycle(_DEADLINES)

    async def time_out(count: int) -> None:
        while count:
            try:
                async with asyncio.timeout(next(deadlines)):
                    await client.call("late")
            except TimeoutError:
                count -= 1

    await client.call("late")
    await asyncio.gather(*(time_out(_TIME_OUTS // _STREAMS) for _ in range(_STREAMS)))
    stalled = contextlib.AsyncExitStack()
    for _ in range(_STREAMS):
        stream = client.stream("endless")
        stalled.push_async_callback(stream.aclose)
        await anext(stream)

    async def offer(seconds: float) -> Tally:
        async with stalled:
            return await calls.keep_calling(job, partial(client.call, "echo"), seconds)

    return offer
