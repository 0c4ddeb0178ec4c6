"""What a pattern is, and the loops that most are made of."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from bench.job import Job
from bench.stacks.base import BlockingCall, Call, Link

SMALL = bytes(8)  # a greeting, an answer or a ping
TICK = 0.001  # seconds


@dataclass(frozen=True)
class Tally:
    """What one client got done. The monotonic clock is the same in all processes."""

    start: float
    stop: float
    messages: int
    round_trips: Sequence[float] = ()


class Offer(Protocol):
    async def __call__(self, seconds: float) -> Tally:
        """Offer the load for about that long, and count what was answered."""


class Pattern(Protocol):
    """A module of this package.

    One that needs no links has `listen(stack, job)`, which gives ports, and
    `connect(stack, job, ports)`, which gives an `Offer`, in place of these.
    """

    async def serve(self, job: Job, link: Link) -> None:
        """The server's side of one connection, which never ends."""

    async def prepare(self, job: Job, links: Sequence[Link]) -> Offer:
        """A client's side. What it returns is run to warm up, and then again to be timed."""


async def answer_batches(receive: Call, batch: int, answer: Call) -> None:
    messages = range(batch)
    while True:
        for _ in messages:
            await receive()
        await answer()


async def offer_batches(send: Call, batch: int, answer: Call, seconds: float) -> list[float]:
    """Send batches for `seconds`. Return the time of the start, and of each answer."""
    messages = range(batch)
    times = [monotonic()]
    deadline = times[0] + seconds
    while times[-1] < deadline:
        for _ in messages:
            await send()
        await answer()
        times.append(monotonic())
    return times


def answer_blocking(receive: BlockingCall, batch: int, answer: BlockingCall) -> None:
    """`answer_batches`, by blocking calls."""
    messages = range(batch)
    while True:
        for _ in messages:
            receive()
        answer()


def offer_blocking(
    send: BlockingCall, batch: int, answer: BlockingCall, seconds: float
) -> list[float]:
    """`offer_batches`, by blocking calls."""
    messages = range(batch)
    times = [monotonic()]
    deadline = times[0] + seconds
    while times[-1] < deadline:
        for _ in messages:
            send()
        answer()
        times.append(monotonic())
    return times


def as_offer(blocking: Callable[[float], Tally]) -> Offer:
    async def offer(seconds: float) -> Tally:
        return blocking(seconds)

    return offer


async def echo(job: Job, link: Link) -> None:
    """Answer each message with one of its size."""
    await answer_batches(link.receiver(job.size), 1, link.sender(payload(job.size)))


def request_calls(job: Job, link: Link) -> tuple[Call, Call]:
    """The calls that send a request to `echo`, and receive its answer."""
    return link.sender(payload(job.size)), link.receiver(job.size)


def payload(size: int) -> bytes:
    return b"\xa5" * size  # not zeros, which would all be one shared page, always in the cache


def record(size: int) -> dict[str, object]:
    """A value for the stacks that encode."""
    return {"id": 12345, "price": 1.08, "data": payload(size)}


def p99(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]
