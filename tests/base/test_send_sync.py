import asyncio

import pytest

import aioucx
from tests.aio.hardship import (
    SIZES,
    each_hardship,
    round_trip,
)
from tests.aio.messages import payload
from tests.aio.waiting import cancel, started, until


@pytest.mark.parametrize("size", [0, 10, 300_000])
async def test_a_sync_send_waits_for_its_match(pair, size):
    client, server = pair
    sending = await started(client.send_sync(payload(size), tag=1))
    await until(server.probe)
    await round_trip(client, server)
    assert not sending.done()
    assert (await server.recv(1)).data == payload(size)
    await sending


async def test_it_keeps_its_place_among_other_sends(pair):
    client, server = pair
    await client.send(b"1")
    sending = await started(client.send_sync(b"2"))
    await client.send(b"3")
    assert [(await server.recv()).data for _ in range(3)] == [b"1", b"2", b"3"]
    await sending


async def test_a_receive_that_is_too_short_is_a_match(pair):
    client, server = pair
    sending = await started(client.send_sync(b"too long"))
    with pytest.raises(aioucx.TruncatedError):
        await server.recv(max_size=1)
    await sending


@each_hardship
@pytest.mark.costly
async def test_more_sync_sends_than_announcement_slots_finish(make_relayed_pair, hardship):
    async with hardship(make_relayed_pair) as (client, server):
        sends = [await started(client.send_sync(payload(size))) for size in SIZES * 3]
        for size, sending in zip(SIZES * 3, sends, strict=True):
            assert not sending.done()
            assert (await server.recv()).data == payload(size)
        await asyncio.gather(*sends)


async def test_cancelled_sync_sends_vanish_and_use_nothing_up(pair):
    client, server = pair
    for _ in range(20):
        sending = await started(client.send_sync(b"never"))
        await until(server.probe)
        assert await cancel(sending)
        await until(lambda: server.probe() is None)
    _, message = await asyncio.gather(client.send_sync(b"now"), server.recv())
    assert message.data == b"now"


async def test_a_reset_fails_an_unmatched_sync_send(pair):
    client, server = pair
    sending = await started(client.send_sync(b"old"))
    await until(server.probe)
    await server.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await sending
    _, message = await asyncio.gather(client.send_sync(b"new"), server.recv())
    assert message.data == b"new"


async def test_the_peers_close_fails_an_unmatched_sync_send(pair):
    client, server = pair
    sending = await started(client.send_sync(b"unread"))
    await until(server.probe)
    await server.close()
    with pytest.raises(aioucx.EndpointClosedError):
        await sending
