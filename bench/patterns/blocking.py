"""Round trips by blocking calls. The processes' event loops have no part in them."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from bench.job import Job
from bench.patterns.base import Offer, Tally, answer_blocking, as_offer, offer_blocking, payload
from bench.stacks.base import BaseStack, BlockingLink


def serve_blocking(job: Job, link: BlockingLink) -> None:
    answer_blocking(link.receiver(job.size), 1, link.sender(payload(job.size)))


def prepare_blocking(job: Job, link: BlockingLink) -> Callable[[float], Tally]:
    send, receive = link.sender(payload(job.size)), link.receiver(job.size)

    def offer(seconds: float) -> Tally:
        times = offer_blocking(send, 1, receive, seconds)
        round_trips = [b - a for a, b in itertools.pairwise(times)]
        return Tally(times[0], times[-1], len(round_trips), round_trips)

    return offer


async def listen(stack: BaseStack, job: Job) -> list[int]:
    return [stack.listen_blocking(partial(serve_blocking, job))]


async def connect(stack: BaseStack, job: Job, ports: Sequence[int]) -> Offer:
    return as_offer(prepare_blocking(job, stack.connect_blocking(ports[0])))
