"""`stream`, where each message is a NumPy array that arrives in new memory."""

from collections.abc import Sequence

import numpy as np

from bench.job import Job
from bench.patterns.base import SMALL, Offer, Tally, answer_batches, offer_batches
from bench.stacks.base import Link


async def serve(job: Job, link: Link) -> None:
    await answer_batches(link.array_receiver(), job.batch, link.sender(SMALL))


async def prepare(job: Job, links: Sequence[Link]) -> Offer:
    (link,) = links
    send, answer = link.array_sender(np.ones(job.size, np.uint8)), link.receiver(len(SMALL))

    async def offer(seconds: float) -> Tally:
        times = await offer_batches(send, job.batch, answer, seconds)
        return Tally(times[0], times[-1], (len(times) - 1) * job.batch)

    return offer
