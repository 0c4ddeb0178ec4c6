import array
import asyncio
import tracemalloc

import numpy as np
import pytest

import aioucx
from tests.aio.hardship import (
    SIZES,
    each_hardship,
    round_trip,
)
from tests.aio.messages import cut_after, payload
from tests.aio.waiting import cancel, started

PART = 4 * 1024 * 1024


async def test_buffers_of_any_kind_arrive_as_one_message(pair):
    client, server = pair
    parts = [b"ab", bytearray(), memoryview(b"cde")[1:], array.array("i", [1, 2]), np.eye(3)]
    await client.send_vectored(iter(parts), tag=5)
    await client.send_vectored([])
    message = await server.recv()
    assert (message.data, message.tag) == (b"".join(parts), 5)
    assert (await server.recv()).data == b""


@pytest.mark.parametrize(
    ("bad", "error", "cause"),
    [("text", TypeError, "not str"), (np.arange(9)[::2], ValueError, "contiguous")],
)
async def test_one_bad_buffer_sends_nothing(pair, bad, error, cause):
    client, server = pair
    with pytest.raises(error, match=cause):
        await client.send_vectored([b"good", bad])
    await round_trip(client, server)
    assert server.probe() is None


async def test_a_rendezvous_takes_more_buffers_than_one_system_call(make_pair):
    client, server = await make_pair(rndv_thresh=0)
    parts = [payload(1 + number % 7, number) for number in range(5000)]
    _, message = await asyncio.gather(client.send_vectored(parts), server.recv())
    assert message.data == b"".join(parts)


@pytest.mark.without_tls  # which keeps the ciphertext that is in flight
async def test_large_buffers_are_not_joined(pair):
    client, server = pair
    parts, buffer = [bytearray(payload(PART, seed)) for seed in range(4)], bytearray(4 * PART)
    tracemalloc.start()
    try:
        await asyncio.gather(client.send_vectored(parts), server.recv_into(buffer))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < PART // 2
    assert buffer == b"".join(parts)


@each_hardship
@pytest.mark.costly
async def test_buffers_may_be_reused_as_soon_as_it_returns(make_relayed_pair, hardship):
    async def send():
        for size in SIZES * 2:
            parts = [bytearray(payload(size)[at : at + 9973]) for at in range(0, size, 9973)]
            await client.send_vectored(parts)
            for part in parts:
                part[:] = bytes(len(part))

    async with hardship(make_relayed_pair) as (client, server):
        sending = await started(send())
        for size in SIZES * 2:
            assert (await server.recv()).data == payload(size)
        await sending


async def test_cancelling_it_half_way_delivers_nothing_and_frees_its_buffers(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    parts = [bytearray(PART) for _ in range(4)]
    receiving = await started(server.recv())
    sending = await started(client.send_vectored(parts))
    await cut_after(relay, PART)
    assert await cancel(sending)
    for part in parts:
        part.clear()  # which a view that is still held would forbid
    relay.drop_if = None
    await client.send_vectored([b"ne", b"xt"])
    assert (await receiving).data == b"next"


async def test_a_reset_half_way_fails_both_sides(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    tasks = [await started(server.recv()), await started(client.send_vectored([bytes(PART)] * 4))]
    await cut_after(relay, PART)
    relay.drop_if = None
    await client.reset()
    for task in tasks:
        with pytest.raises(aioucx.EndpointResetError):
            await task
    await round_trip(client, server)
