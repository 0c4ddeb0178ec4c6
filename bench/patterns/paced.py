"""A request, its echo, and a millisecond's sleep: what a lightly loaded service costs."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from bench.job import Job
from bench.patterns.base import TICK, Offer, Tally, echo, request_calls
from bench.stacks.base import Link

serve = echo


async def prepare(job: Job, links: Sequence[Link]) -> Offer:
    (link,) = links
    send, receive = request_calls(job, link)

    async def offer(seconds: float) -> Tally:
        start, round_trips = monotonic(), []
        while (sent := monotonic()) < start + seconds or not round_trips:
            await send()
            await receive()
            round_trips.append(monotonic() - sent)
            await asyncio.sleep(TICK)
        return Tally(start, monotonic(), len(round_trips), round_trips)

    return offer
