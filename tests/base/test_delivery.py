"""Messages arrive whole, once and in order, whatever the network does."""

import asyncio

import pytest

import aioucx
from tests.aio.messages import LARGE, THRESHOLD, assert_works, cut_after, payload, transfer
from tests.aio.waiting import started, until

SIZES = [0, 1, 8, 1100, 1500, 9000, 65_535, 65_536, 65_537]
SIZES += [262_144, 262_145, 999_999, 1_000_000, 2_000_001]


async def send_all(ep, messages):
    for tag, data in enumerate(messages):
        await ep.send(data, tag)
    await ep.flush()


async def expect_all(ep, messages):
    for tag, data in enumerate(messages):
        message = await ep.recv()
        assert (message.tag, message.data == data) == (tag, True)


@pytest.mark.usefixtures("each_loop", "each_socket")
@pytest.mark.parametrize("mtu", ["auto", 1500])
async def test_every_size_crosses_a_faulty_network_both_ways_at_once(make_relayed_pair, mtu):
    client, server, relay = await make_relayed_pair(mtu=mtu, **THRESHOLD)
    relay.configure(loss="5%", duplicate="5%", reorder="5%")
    up = [payload(size, seed) for seed, size in enumerate(SIZES + SIZES[:6] * 20)]
    down = up[::-1]
    with relay.record() as datagrams:
        await asyncio.gather(
            send_all(client, up),
            expect_all(server, up),
            send_all(server, down),
            expect_all(client, down),
        )
    await assert_works(client, server)
    faults = relay.stats()
    assert faults.lost and faults.duplicated and faults.reordered
    assert client.stats().retransmits + server.stats().retransmits
    assert client.stats().rndv_sends == server.stats().rndv_sends == 2
    largest = max(len(datagram.data) for datagram in datagrams)
    assert largest == 1472 if mtu == 1500 else largest > 8000


@pytest.mark.usefixtures("each_loop", "each_socket")
@pytest.mark.parametrize("mtu", ["auto", 1500])
async def test_every_size_crosses_loopback(make_pair, mtu):
    client, server = await make_pair(mtu=mtu)
    messages = [payload(size, size) for size in SIZES]
    await asyncio.gather(send_all(client, messages), expect_all(server, messages))


async def test_a_transfer_survives_a_path_that_shrinks_in_silence(make_relayed_pair):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    data = payload(LARGE)
    moving = await started(transfer(client, server, data))
    await cut_after(relay, LARGE // 2)
    assert client.stats().datagram_size > 1400
    relay.configure(max_size=1400)
    relay.drop_if = None
    assert await moving == data
    assert client.stats().datagram_size <= 1400


@pytest.mark.costly
async def test_a_small_message_overtakes_a_bulk_transfer(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    bulk = await started(transfer(client, server, bytes(64 << 20), tag=1))
    await until(lambda: relay.stats().forwarded > 30)
    assert await transfer(client, server, b"urgent", tag=2) == b"urgent"
    assert not bulk.done()
    await bulk


async def test_both_sides_may_send_before_either_receives(pair):
    data = payload(65_536)
    for ep in pair:
        await ep.send(data)
    for ep in pair:
        assert (await ep.recv()).data == data


async def test_flush_waits_until_the_peer_has_the_data(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    relay.partition()
    await client.send(b"held up")
    flush = await started(client.flush())
    await until(lambda: relay.stats().partitioned > 3)
    assert not flush.done()
    relay.heal()
    await flush
    assert server.probe().size == 7


async def test_flush_waits_for_the_receive_of_a_rendezvous(make_pair):
    client, server = await make_pair(rndv_thresh=0)
    send, flush = await started(client.send(b"data", 1)), await started(client.flush())
    await until(server.probe)
    assert not (await asyncio.wait([send, flush], timeout=0.02))[0]
    await server.recv()
    await asyncio.gather(send, flush)


async def test_flush_succeeds_if_the_peer_took_everything_and_then_closed(pair):
    client, server = pair
    await transfer(client, server, b"last words")
    await server.close()
    await client.wait_closed()
    await client.flush()


async def test_a_worker_sums_the_counters_of_past_endpoints_too(make_worker):
    listener, worker = make_worker().listen(), make_worker()
    for _ in range(3):
        async with await worker.connect("127.0.0.1", listener.port) as ep:
            await ep.send(b"one")
        assert ep.stats().eager_sends == 1
    assert (worker.stats().eager_sends, worker.endpoints) == (3, ())


@pytest.mark.parametrize("size", [0, 8, 60_000, LARGE])
async def test_a_message_arrives_with_its_tag_and_endpoint(pair, size):
    client, server = pair
    data, buffer = payload(size), bytearray(size + 1)
    sending = await started(send_all(client, [data, data]))
    message = await server.recv()
    assert (message.data, message.tag, message.endpoint) == (data, 0, server)
    assert isinstance(message, aioucx.Message)
    assert (await server.recv_into(buffer, 1)).data == data == buffer[:size]
    await sending
