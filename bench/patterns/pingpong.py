"""Each connection sends a request, waits for its echo, and sends the next."""

import asyncio
import itertools
from collections.abc import Sequence

from bench.job import Job
from bench.patterns.base import Offer, Tally, echo, offer_batches, request_calls
from bench.stacks.base import Link

serve = echo


async def prepare(job: Job, links: Sequence[Link]) -> Offer:
    calls = [request_calls(job, link) for link in links]

    async def offer(seconds: float) -> Tally:
        loops = [offer_batches(send, 1, receive, seconds) for send, receive in calls]
        times = await asyncio.gather(*loops)
        round_trips = [b - a for each in times for a, b in itertools.pairwise(each)]
        return Tally(times[0][0], max(each[-1] for each in times), len(round_trips), round_trips)

    return offer
