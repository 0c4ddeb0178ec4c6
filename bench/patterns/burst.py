"""Quiet connections each send one request at the same moment. A round is one such burst."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from bench.job import Job
from bench.patterns.base import Offer, Tally, echo, request_calls
from bench.stacks.base import Call, Link

_QUIET = 0.5  # seconds, for the ACKs and timers of the greetings to end

serve = echo


async def prepare(job: Job, links: Sequence[Link]) -> Offer:
    calls = [request_calls(job, link) for link in links]
    await asyncio.sleep(_QUIET)

    async def offer(seconds: float) -> Tally:
        start = monotonic()
        answered = await asyncio.gather(*(_request(*each) for each in calls))
        return Tally(start, max(answered), len(answered), [time - start for time in answered])

    return offer


async def _request(send: Call, receive: Call) -> float:
    await send()
    await receive()
    return monotonic()
