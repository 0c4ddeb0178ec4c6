"""Payloads for each protocol, and ways to move them."""

import asyncio
import random

import pytest

import aioucx
from tests.aio.waiting import until

SMALL, MULTI, LARGE = 100, 270_000, 3_000_000
THRESHOLD = {"rndv_thresh": 1_000_000}  # between the last two, whatever the cost lines say

each_size = pytest.mark.parametrize(
    "size", [SMALL, MULTI, LARGE], ids=["eager", "chunked", "rendezvous"]
)


def payload(size, seed=0):
    return random.Random(seed).randbytes(size)


async def transfer(sender, receiver, data, tag=0):
    _, message = await asyncio.gather(sender.send(data, tag), receiver.recv(tag))
    return message.data


async def assert_works(one, other):
    """Both directions carry a message, with none left over before it."""
    for sender, receiver in (one, other), (other, one):
        _, message = await asyncio.gather(sender.send(b"still here", 99), receiver.recv())
        assert (message.data, message.tag) == (b"still here", 99)


async def cut_after(relay, size):
    """Let about `size` more bytes pass, and drop the rest until `relay.drop_if` is cleared."""

    def is_past_the_cut(datagram):
        nonlocal size
        size -= len(datagram.data)
        return size < 0

    relay.drop_if = is_past_the_cut
    await until(lambda: size < 0)


async def until_lost(messages, cause):
    """All the messages that come before a `PeerLostError` with this cause."""
    received = []
    with pytest.raises(aioucx.PeerLostError, match=cause):
        async for message in messages:
            received.append(message)
    return received
