import asyncio

import pytest

import aioucx
from tests.aio.hardship import (
    SIZES,
    TIGHT_BUDGET,
    each_hardship,
    each_protocol,
    impatiently,
    round_trip,
)
from tests.aio.messages import cut_after, payload
from tests.aio.waiting import cancel, started, until

LARGE = 5_000_000


async def claim(source):
    await until(source.probe)
    return source.probe(remove=True)


@each_protocol
async def test_a_probe_describes_a_message_and_leaves_it(pair, size):
    client, server = pair
    assert server.probe() is None
    sending = await started(client.send(payload(size), tag=7))
    await until(server.probe)
    for probe in server.probe(), server.worker.probe():
        assert (probe.tag, probe.size, probe.endpoint) == (7, size, server)
    with pytest.raises(ValueError, match="remove=True"):
        await probe.recv()
    assert (await server.recv()).data == payload(size)
    await sending
    assert server.probe() is None


async def test_a_probe_matches_as_a_receive_does(pair):
    client, server = pair
    for tag in 0x10, 0x21, 0x22:
        await client.send(b"", tag=tag)
    await client.flush()
    assert server.probe().tag == 0x10
    assert server.probe(0x22).tag == 0x22
    assert server.probe(0x20, mask=0xF0).tag == 0x21
    assert server.probe(0x20) is None


async def test_a_probe_sees_no_stream_or_active_message(api, pair):
    client, server = pair
    await client.stream_send(b"stream")
    if api is aioucx:
        await client.send_am(0, b"active")
    await client.flush()
    assert server.probe() is None
    assert server.worker.probe() is None


@each_protocol
async def test_only_its_probe_receives_a_removed_message_and_only_once(pair, size):
    client, server = pair
    sending = await started(client.send(payload(size), tag=1))
    probe = await claim(server.worker)
    await client.send(b"later", tag=1)
    assert (await server.recv(1)).data == b"later"
    message = await probe.recv()
    assert (message.data, message.tag, message.endpoint) == (payload(size), 1, server)
    await sending
    with pytest.raises(aioucx.WithdrawnError, match="already received"):
        await probe.recv()


@each_protocol
async def test_a_short_buffer_consumes_a_removed_message(pair, size):
    client, server = pair
    sending = await started(client.send(bytes(size)))
    probe = await claim(server)
    with pytest.raises(TypeError, match="writable"):
        await probe.recv_into(bytes(size))
    with pytest.raises(aioucx.TruncatedError) as caught:
        await probe.recv_into(bytearray(size - 1))
    assert caught.value.size == size
    await sending
    await round_trip(client, server)


@each_hardship
@pytest.mark.costly
async def test_probed_sizes_fit_their_messages(make_relayed_pair, hardship):
    async with hardship(make_relayed_pair) as (client, server):
        sending = asyncio.gather(*(client.send(payload(size), tag=size) for size in SIZES * 2))
        for size in SIZES * 2:
            probe = await claim(server)
            message = await probe.recv_into(bytearray(probe.size))
            assert (message.tag, message.data) == (size, payload(size))
        await sending


async def test_a_removed_message_keeps_its_room_until_it_is_received(make_pair):
    client, server = await make_pair(recv_budget=TIGHT_BUDGET)
    await client.send(bytes(5000))
    await client.flush()
    probe = server.probe(remove=True)
    assert server.stats().unexpected_bytes >= 5000
    await probe.recv()
    assert server.stats().unexpected_bytes == 0


async def test_a_worker_removes_from_its_endpoints_in_turn(make_worker):
    worker = make_worker()
    worker.listen()
    for tag in range(3):
        client = await make_worker().connect("127.0.0.1", worker.port)
        for _ in range(5):
            await client.send(b"", tag=tag)
        await client.flush()
    assert {worker.probe(remove=True).tag for _ in range(3)} == {0, 1, 2}


@pytest.mark.parametrize("into", [False, True])
async def test_cancelled_receives_of_a_removed_message_lose_nothing(pair, into):
    client, server = pair
    sending = await started(client.send(payload(LARGE)))
    probe = await claim(server)
    buffer = bytearray(LARGE)
    message = await impatiently(lambda: probe.recv_into(buffer) if into else probe.recv())
    assert message.data == payload(LARGE)
    await sending


async def test_a_removed_message_that_its_sender_cancels_is_withdrawn(pair):
    client, server = pair
    sending = await started(client.send(bytes(LARGE)))
    probe = await claim(server)
    assert await cancel(sending)
    with pytest.raises(aioucx.WithdrawnError):
        await probe.recv()
    await round_trip(client, server)


async def test_a_reset_discards_a_removed_message(pair):
    client, server = pair
    await client.send(b"old")
    probe = await claim(server)
    await client.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await probe.recv()
    assert server.worker.stats().unexpected_bytes == 0


async def test_a_reset_that_fails_a_probes_receive_is_told_once(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    sending = await started(client.send(bytes(LARGE)))
    probe = await claim(server)
    receiving = await started(probe.recv())
    await cut_after(relay, LARGE // 10)
    relay.drop_if = None
    await client.reset()
    for task in sending, receiving:
        with pytest.raises(aioucx.EndpointResetError):
            await task
    await round_trip(client, server)


async def test_a_probes_receive_blames_a_lost_peer(pair):
    client, server = pair
    sending = await started(client.send(bytes(LARGE)))
    probe = await claim(server)
    client.abort()
    with pytest.raises(aioucx.PeerLostError):
        await probe.recv()
    with pytest.raises(aioucx.EndpointClosedError):
        await sending


async def test_messages_can_be_probed_after_the_peer_has_closed(pair):
    client, server = pair
    await client.send(b"first")
    await client.send(b"second")
    early = await claim(server)
    await client.close()
    await server.wait_closed()
    assert (await server.probe(remove=True).recv()).data == b"second"
    assert (await early.recv()).data == b"first"
    assert server.probe() is None


@pytest.mark.parametrize("size", [20_000, 5_000_000], ids=["eager", "rendezvous"])
async def test_dropping_a_removed_messages_probe_gives_its_credit_back(make_pair, size):
    client, server = await make_pair(recv_budget="256k")
    for _ in range(30):
        send = await started(client.send(bytes(size)))
        await until(lambda: server.probe(remove=True))
        await send
    await until(lambda: server.worker.stats().unexpected_bytes == 0)
    await client.send(b"next")
    assert (await server.recv()).data == b"next"
