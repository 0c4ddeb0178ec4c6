"""`stream`, by blocking calls."""

from collections.abc import Callable, Sequence
from functools import partial

from bench.job import Job
from bench.patterns.base import (
    SMALL,
    Offer,
    Tally,
    answer_blocking,
    as_offer,
    offer_blocking,
    payload,
)
from bench.stacks.base import BaseStack, BlockingLink


def serve_blocking(job: Job, link: BlockingLink) -> None:
    answer_blocking(link.receiver(job.size), job.batch, link.sender(SMALL))


def prepare_blocking(job: Job, link: BlockingLink) -> Callable[[float], Tally]:
    send, answer = link.sender(payload(job.size)), link.receiver(len(SMALL))

    def offer(seconds: float) -> Tally:
        times = offer_blocking(send, job.batch, answer, seconds)
        return Tally(times[0], times[-1], (len(times) - 1) * job.batch)

    return offer


async def listen(stack: BaseStack, job: Job) -> list[int]:
    return [stack.listen_blocking(partial(serve_blocking, job))]


async def connect(stack: BaseStack, job: Job, ports: Sequence[int]) -> Offer:
    return as_offer(prepare_blocking(job, stack.connect_blocking(ports[0])))
