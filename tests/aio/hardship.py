"""The conditions under which each operation must keep its promises."""

import asyncio
import contextlib

import pytest

TIGHT_BUDGET = 64 * 1024  # the least that a worker takes
SIZES = (0, 1, 1500, 40_000, 64 * 1024, 70_000, 270_000, 400_000)
RENDEZVOUS = 300_000  # the threshold under a hardship, so that SIZES covers every protocol


@contextlib.asynccontextmanager
async def loss(make_relayed_pair):
    client, server, relay = await make_relayed_pair(mtu=1500, rndv_thresh=RENDEZVOUS)
    relay.configure(loss="5%", duplicate="5%", reorder="5%")
    yield client, server
    assert client.stats().retransmits + server.stats().retransmits > 0


@contextlib.asynccontextmanager
async def tight_credit(make_relayed_pair):
    client, server, _ = await make_relayed_pair(recv_budget=TIGHT_BUDGET, rndv_thresh=RENDEZVOUS)
    yield client, server
    assert server.worker.stats().unexpected_peak <= TIGHT_BUDGET


each_hardship = pytest.mark.parametrize("hardship", [loss, tight_credit])
each_protocol = pytest.mark.parametrize("size", [10, 5_000_000], ids=["eager", "rendezvous"])


async def impatiently(call):
    """Cancel `call()` each time that it waits, until it finishes without waiting."""
    async with asyncio.timeout(10):
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0):
                    return await call()
            await asyncio.sleep(0)


async def round_trip(one, other):
    """Carry a message each way, past any that are unread."""
    for sender, receiver in (one, other), (other, one):
        await sender.send(b"marker", tag=2**63)
        assert (await receiver.recv(2**63)).data == b"marker"
