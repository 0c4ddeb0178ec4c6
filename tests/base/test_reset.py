"""Nothing from one epoch reaches the next."""

import asyncio
import contextlib
import dataclasses

import pytest

import aioucx
from aioucx.testing import Direction
from aioucx.wire import datagrams
from tests.aio.messages import LARGE, MULTI, THRESHOLD, assert_works, cut_after, payload, transfer
from tests.aio.waiting import started, until


async def reset(ep, peer):
    """Reset, and take the news at a peer that has nothing pending."""
    await ep.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await peer.recv()


@pytest.mark.usefixtures("each_loop")
async def test_a_reset_fails_what_is_pending_and_discards_what_is_unread(make_pair):
    pair = await make_pair(**THRESHOLD)
    tasks = []
    for ep in pair:
        await ep.send(b"unread", 1)
        await ep.flush()
        tasks += [await started(op) for op in (ep.recv(2), ep.send(bytes(LARGE), 3), ep.flush())]
    await pair[0].reset()
    for task in tasks:
        with pytest.raises(aioucx.EndpointResetError, match=r"127\.0\.0\.1"):
            await task
    await assert_works(*pair)
    assert [ep.worker.stats().unexpected_bytes for ep in pair] == [0, 0]


@pytest.mark.parametrize("operation", ["send", "recv", "recv_into", "flush"])
async def test_an_idle_peer_is_told_once_by_its_next_operation(pair, operation):
    client, server = pair
    await client.reset()
    await client.reset()
    await client.send(b"new epoch")
    await client.flush()
    arguments = [bytearray(20)] if operation in ("send", "recv_into") else []
    with pytest.raises(aioucx.EndpointResetError):
        await getattr(server, operation)(*arguments)
    assert (await server.recv()).data == b"new epoch"
    await assert_works(client, server)


async def test_crossing_resets_merge(make_relayed_pair):
    *pair, _ = await make_relayed_pair()  # the relay passes nothing on until both have begun
    await asyncio.gather(*(ep.reset() for ep in pair))
    await assert_works(*pair)


@pytest.mark.parametrize("direction", Direction)
async def test_a_reset_survives_the_loss_of_its_datagrams(make_relayed_pair, direction):
    client, server, relay = await make_relayed_pair()
    relay.drop_if = lambda each: each.direction == direction and relay.stats().filtered < 3
    await reset(client, server)
    assert relay.stats().filtered == 3
    await assert_works(client, server)


@pytest.mark.parametrize("side", [0, 1], ids=["sender", "receiver"])
async def test_a_reset_in_the_middle_of_a_rendezvous_leaves_nothing_of_it(make_relayed_pair, side):
    *pair, relay = await make_relayed_pair(**THRESHOLD)
    buffer = bytearray(LARGE)
    tasks = [await started(pair[0].send(payload(LARGE))), await started(pair[1].recv_into(buffer))]
    with relay.record() as old:
        await cut_after(relay, LARGE // 2)
    relay.drop_if = None
    await pair[side].reset()
    for task in tasks:
        with pytest.raises(aioucx.EndpointResetError):
            await task
    buffer[:] = bytes(LARGE)
    moving = await started(transfer(*pair, payload(LARGE, seed=1)))
    relay.replay(*old)
    assert await moving == payload(LARGE, seed=1)
    assert buffer == bytes(LARGE)


async def test_a_reset_during_a_close_makes_it_raise_for_the_data_lost(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    relay.drop_if = lambda datagram: b"doomed" in datagram.data
    await client.send(b"doomed")
    close = await started(client.close())
    await server.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await close
    assert [message async for message in server] == []


async def test_close_raises_for_data_that_an_unheard_of_reset_took(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    relay.drop_if = lambda datagram: b"doomed" in datagram.data
    await client.send(b"doomed")
    await server.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await client.close()
    assert [message async for message in server] == []


async def test_a_reset_that_crosses_the_end_marker_ends_both_sides(pair):
    client, server = pair
    close = await started(client.close())
    with contextlib.suppress(aioucx.EndpointClosedError):
        await server.reset()
    await close
    assert isinstance(await server.wait_closed(), aioucx.EndpointClosedError)


@pytest.mark.costly
async def test_a_reset_toward_a_dead_peer_raises(make_relayed_pair):
    client, _, relay = await make_relayed_pair(peer_timeout="200ms")
    relay.partition()
    with pytest.raises(aioucx.PeerTimeoutError):
        await client.reset()


async def test_every_datagram_of_an_old_epoch_is_counted_and_dropped(make_relayed_pair):
    client, server, relay = await make_relayed_pair(rndv_thresh=MULTI)
    await reset(client, server)
    with relay.record() as old:
        for size in 10, 60_000, MULTI:
            await transfer(client, server, bytes(size))
            await transfer(server, client, bytes(size))
    await reset(server, client)
    await assert_works(client, server)
    before = client.stats().stale_epoch_drops + server.stats().stale_epoch_drops
    for count, datagram in enumerate(old, before + 1):
        relay.replay(datagram)
        await until(
            lambda n=count: sum(ep.stats().stale_epoch_drops for ep in (client, server)) >= n
        )
    await assert_works(client, server)


async def test_an_old_ack_inside_the_new_window_frees_nothing(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    with relay.record() as old:
        await client.send(b"old")
        await client.flush()
    await reset(client, server)
    relay.partition()
    await client.send(b"new")
    flush, before = await started(client.flush()), client.stats().stale_epoch_drops
    relay.replay(*(each for each in old if each.direction == Direction.TO_CLIENT))
    await until(lambda: client.stats().stale_epoch_drops > before and relay.stats().partitioned)
    assert not flush.done()
    relay.heal()
    assert (await server.recv()).data == b"new"
    await flush


async def test_an_ack_beyond_the_window_is_counted_and_ignored(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    with relay.record() as seen:
        await client.send(b"first")
        await client.flush()
    answer = next(each for each in seen if each.direction == Direction.TO_CLIENT)
    _, _, _, generation, id, *_ = datagrams.HEADER.unpack_from(answer.data)
    relay.partition()
    send = await started(client.send(b"second"))
    beyond = datagrams.pack(datagrams.ACK, generation, id, ack=135)
    relay.replay(dataclasses.replace(answer, data=beyond))
    await until(lambda: client.stats().stale_ack_drops and relay.stats().partitioned)
    relay.heal()
    assert [(await server.recv()).data for _ in range(2)] == [b"first", b"second"]
    await send


async def test_a_reset_discards_what_is_unread_on_every_channel(pair):
    client, server = pair
    await client.send(b"old")
    await client.stream_send(b"old")
    assert await server.stream_recv(1) == b"o"
    await reset(client, server)
    await client.send(b"new")
    await client.stream_send(b"new")
    assert (await server.recv()).data == await server.stream_recv(9) == b"new"
