"""`stream`, with timed pings under another tag on the same connection."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic

from bench.job import Job
from bench.patterns import stream
from bench.patterns.base import SMALL, TICK, Offer, Tally, answer_batches
from bench.stacks.base import Link

_PING_TAG = 1


async def serve(job: Job, link: Link) -> None:
    pings = link.tagged(_PING_TAG)
    answers = answer_batches(pings.receiver(len(SMALL)), 1, pings.sender(SMALL))
    await asyncio.gather(answers, stream.serve(job, link))


async def prepare(job: Job, links: Sequence[Link]) -> Offer:
    offer_bulk = await stream.prepare(job, links)
    pings = links[0].tagged(_PING_TAG)
    send, receive = pings.sender(SMALL), pings.receiver(len(SMALL))

    async def offer(seconds: float) -> Tally:
        bulk = asyncio.create_task(offer_bulk(seconds))
        round_trips = []
        while not bulk.done():
            await asyncio.sleep(TICK)
            start = monotonic()
            await send()
            await receive()
            round_trips.append(monotonic() - start)
        return replace(await bulk, round_trips=round_trips)

    return offer
