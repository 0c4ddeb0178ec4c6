"""Messages go one way, and the server answers each batch."""

from collections.abc import Sequence

from bench.job import Job
from bench.patterns.base import SMALL, Offer, Tally, answer_batches, offer_batches, payload
from bench.stacks.base import Link


async def serve(job: Job, link: Link) -> None:
    await answer_batches(link.receiver(job.size), job.batch, link.sender(SMALL))


async def prepare(job: Job, links: Sequence[Link]) -> Offer:
    (link,) = links
    send, answer = link.sender(payload(job.size)), link.receiver(len(SMALL))

    async def offer(seconds: float) -> Tally:
        times = await offer_batches(send, job.batch, answer, seconds)
        return Tally(times[0], times[-1], (len(times) - 1) * job.batch)

    return offer
