"""Round trips by blocking calls. The processes' event loops have no part in them."""

import itertools
from collections.abc import Sequence
from time import monotonic

from bench.job import Job
from bench.patterns.base import Offer, Tally, payload
from bench.stacks.base import BaseStack


async def listen(stack: BaseStack, job: Job) -> list[int]:
    return [stack.echo_in_thread()]


async def connect(stack: BaseStack, job: Job, ports: Sequence[int]) -> Offer:
    send, receive = stack.connect_blocking(ports[0])
    request = payload(job.size)

    async def offer(seconds: float) -> Tally:
        times = [monotonic()]
        deadline = times[0] + seconds
        while times[-1] < deadline:
            send(request)
            receive()
            times.append(monotonic())
        round_trips = [b - a for a, b in itertools.pairwise(times)]
        return Tally(times[0], times[-1], len(round_trips), round_trips)

    return offer
