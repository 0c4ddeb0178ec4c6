"""A worker's receive leaves a rendezvous that stands still, and its sender is told to hold it."""

import asyncio

import pytest

import aioucx
from tests.aio.hardship import round_trip
from tests.aio.messages import LARGE, THRESHOLD, assert_works, cut_after, payload
from tests.aio.waiting import TIMEOUT, cancel, started, until

pytestmark = pytest.mark.costly

SETTINGS = {**THRESHOLD, "socket_buffer": 212_992}  # so that little of a transfer is in flight
DATA = payload(LARGE)
TAG = 7


def freeze_clients(relay):
    """The clients still hear the server, but it no longer hears them."""
    relay.drop_if = lambda datagram: datagram.direction == "to_server"


async def stay_pending(tasks):
    done, _ = await asyncio.wait(tasks, timeout=0.1)
    return not done


@pytest.fixture
async def held(make_relayed_pair, make_worker):
    """A pair, and the client's send of a buffer: begun, set aside, and with its path mended."""
    client, server, relay = await make_relayed_pair(**SETTINGS)
    other = await make_worker().connect("127.0.0.1", server.worker.port)
    buffer, target = bytearray(DATA), bytearray(LARGE)
    receive = await started(server.worker.recv_into(target))
    send = await started(client.send(buffer, TAG))
    await cut_after(relay, LARGE // 10)
    freeze_clients(relay)
    await other.send(b"other")
    assert (await asyncio.wait_for(receive, TIMEOUT)).data == b"other"
    target[:] = bytes(LARGE)  # what had come must have been saved
    relay.drop_if = None
    await round_trip(server, client)
    assert await stay_pending([send])
    return client, server, send, buffer


@pytest.mark.parametrize("method", ["recv", "recv_into"])
@pytest.mark.parametrize("through", ["endpoint", "worker"])
async def test_the_next_receive_resumes_a_held_message_in_its_place(held, through, method):
    client, server, send, _ = held
    await client.send(b"later", TAG)
    reader = server if through == "endpoint" else server.worker
    message = await (reader.recv() if method == "recv" else reader.recv_into(bytearray(LARGE)))
    assert (message.data, message.tag, message.endpoint) == (DATA, TAG, server)
    await send
    assert (await reader.recv()).data == b"later"


async def test_a_held_message_that_is_too_large_is_declined(held):
    client, server, send, _ = held
    with pytest.raises(aioucx.TruncatedError):
        await server.recv(max_size=1)
    await send
    await assert_works(client, server)


async def test_a_held_send_that_is_cancelled_is_withdrawn_and_lets_go_of_its_buffer(held):
    client, server, send, buffer = held
    assert await cancel(send)
    buffer.clear()
    await until(lambda: server.probe() is None)
    await client.flush()
    await assert_works(client, server)


async def test_the_receivers_close_fails_a_held_send(held):
    _, server, send, _ = held
    await server.close()
    with pytest.raises(aioucx.EndpointClosedError):
        await send
    assert server.worker.probe() is None
    assert server.worker.stats().unexpected_bytes == 0


async def test_the_senders_close_waits_for_a_held_message(held):
    client, server, send, _ = held
    closing = await started(client.close())
    assert await stay_pending([closing])
    assert (await server.recv()).data == DATA
    await asyncio.gather(send, closing)


async def test_the_senders_abort_leaves_nothing_of_a_held_message(held):
    client, server, send, _ = held
    client.abort()
    await asyncio.gather(send, server.wait_closed(), return_exceptions=True)
    assert server.worker.probe() is None
    with pytest.raises(aioucx.PeerLostError):
        await server.recv()


async def test_one_receive_takes_one_message_however_many_frozen_peers_it_tried(make_relayed_pair):
    first, server, relay = await make_relayed_pair(**SETTINGS)
    clients = [first] + [await first.worker.connect(relay.host, relay.port) for _ in range(3)]
    worker = server.worker
    sends = [await started(ep.send(DATA, tag)) for tag, ep in enumerate(clients)]
    await until(lambda: all(worker.probe(tag) for tag in range(len(clients))))
    freeze_clients(relay)
    receive = await started(worker.recv())
    await until(lambda: worker.probe() is None)
    relay.drop_if = None
    taken = await receive
    await sends.pop(taken.tag)
    assert await stay_pending(sends)
    messages = [taken] + [await worker.recv() for _ in sends]
    assert {each.tag: each.data for each in messages} == dict.fromkeys(range(len(clients)), DATA)
    await asyncio.gather(*sends)
