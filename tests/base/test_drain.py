"""`drain` waits until messages have left, and for nothing else."""

import asyncio

import pytest

import aioucx
from tests.aio.messages import LARGE, MULTI, payload
from tests.aio.waiting import cancel, started, turns, until


async def test_drain_needs_no_answer_for_a_message_that_has_left(make_relayed_pair):
    client, _, relay = await make_relayed_pair()
    relay.partition()
    await client.send(b"one")
    async with asyncio.timeout(20):
        await client.drain()


@pytest.mark.parametrize(("count", "size"), [(100, 1000), (1, MULTI)])
async def test_drain_waits_for_messages_that_cannot_leave_yet(make_relayed_pair, count, size):
    client, server, relay = await make_relayed_pair(mtu=1500, rndv_thresh="inf", recv_budget="128m")
    await server.send(b"with the first grant")
    await client.recv()
    relay.partition()
    for _ in range(count):
        await client.send(payload(size))
    drain = await started(client.drain())
    await turns(100)
    assert not drain.done()
    relay.heal()
    await drain
    client.worker.abort()
    for _ in range(count):
        assert (await server.recv()).data == payload(size)


async def test_drain_does_not_wait_for_a_receive(pair):
    client, _ = pair
    unmatched = await started(client.send_sync(payload(LARGE)))
    for _ in range(100):
        await client.send(payload(1000))
    async with asyncio.timeout(20):
        await client.drain()
    assert await cancel(unmatched)


@pytest.mark.costly
async def test_drain_raises_if_the_connection_ends_first(make_relayed_pair):
    client, _, relay = await make_relayed_pair(keepalive="20ms", peer_timeout="200ms")
    await client.send(payload(1000))
    await client.flush()
    relay.partition()
    for _ in range(100):
        await client.send(payload(1000))
    with pytest.raises(aioucx.PeerTimeoutError):
        await client.drain()


@pytest.mark.parametrize("mode", ["window", "none"])
@pytest.mark.costly
async def test_drain_waits_out_the_pause_after_a_refusal(make_pair, mode):
    settings = {"flow_control": mode, "rx_queue_len": 2, "rnr_timeout": "300ms"}
    client, server = await make_pair(**settings)
    for text in (b"first", b"second", b"refused"):
        await client.send(text)
    await until(lambda: client.stats().rnr_naks)
    await server.recv()
    await server.recv()
    await client.send(b"held back")
    await client.drain()
    client.worker.abort()
    assert [(await server.recv()).data for _ in range(2)] == [b"refused", b"held back"]
