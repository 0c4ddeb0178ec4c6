"""One publisher, and a process of subscribers. Each event that a subscriber decodes counts.

So that no stack drops events, the subscribers ask for them in batches, over a TCP connection.
"""

import asyncio
from collections.abc import Sequence
from time import monotonic

from bench.job import Job
from bench.patterns.base import Offer, Tally, record
from bench.stacks.base import HOST, BaseStack, Call

_BATCH = 200  # events
_AHEAD = 2  # batches, which together stay well within the default backlog of each stack


async def listen(stack: BaseStack, job: Job) -> list[int]:
    port, publish = await stack.publisher()
    value = record(job.size)

    async def serve(requests: asyncio.StreamReader, _: asyncio.StreamWriter) -> None:
        while await requests.read(1):
            for _number in range(_BATCH):
                await publish("tick", value)

    server = await asyncio.start_server(serve, HOST, 0)
    return [port, server.sockets[0].getsockname()[1]]


async def connect(stack: BaseStack, job: Job, ports: Sequence[int]) -> Offer:
    receivers = await asyncio.gather(
        *(stack.subscriber(ports[0], "tick") for _ in range(job.connections))
    )
    _, requests = await asyncio.open_connection(HOST, ports[1])

    async def take_batch(receive: Call) -> None:
        for _ in range(_BATCH):
            await receive()

    async def offer(seconds: float) -> Tally:
        start, asked, taken = monotonic(), _AHEAD, 0
        requests.write(bytes(_AHEAD))
        while taken < asked:
            await asyncio.gather(*map(take_batch, receivers))
            taken += 1
            if monotonic() < start + seconds:
                requests.write(bytes(1))
                asked += 1
        return Tally(start, monotonic(), taken * _BATCH * len(receivers))

    return offer
