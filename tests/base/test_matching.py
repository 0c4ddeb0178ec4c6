"""Which receive gets which message."""

import asyncio
import random

import pytest

import aioucx
from tests.aio.messages import LARGE, MULTI, SMALL, THRESHOLD
from tests.aio.waiting import started, until

TOP_TAG = 2**64 - 1


async def deliver(ep, *tags):
    """Send each tag with its position as the data."""
    for position, tag in enumerate(tags):
        await ep.send(b"%d" % position, tag)
    await ep.flush()


async def test_a_receive_takes_the_oldest_message_with_its_tag(pair):
    client, server = pair
    await deliver(client, 5, TOP_TAG, 0, 5, TOP_TAG, 0)
    order = [int((await server.recv(tag)).data) for tag in (0, TOP_TAG, None, 0, 5, None)]
    assert order == [2, 1, 0, 5, 3, 4]


async def test_a_mask_picks_the_bits_that_must_agree(pair):
    client, server = pair
    await deliver(client, 0x1A, 0x2B, 0x2A, 0x3C)
    assert (await server.recv(0x2F, mask=0xF0)).tag == 0x2B
    assert (await server.recv(0xFA, mask=0x0F)).tag == 0x1A
    assert (await server.recv_into(bytearray(1), 0x30, mask=0xF0)).tag == 0x3C
    assert (await server.recv(0x77, mask=0)).tag == 0x2A


async def test_the_earliest_posted_receive_that_matches_wins(pair):
    client, server = pair
    receives = [server.recv(2), server.worker.recv(1), server.recv(3, mask=1), server.recv()]
    tasks = [await started(receive) for receive in receives]
    await deliver(client, 1, 1, 1, 2)
    assert [int((await task).data) for task in tasks] == [3, 0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
async def test_random_receives_agree_with_a_list(pair, seed):
    client, server = pair
    rng = random.Random(seed)
    unread = [(position, rng.randrange(16)) for position in range(500)]
    await deliver(client, *(tag for _, tag in unread))
    while unread:
        tag, mask = rng.choice(unread)[1], rng.choice([TOP_TAG, TOP_TAG, 0, 3, 12])
        expected = next(each for each in unread if not (each[1] ^ tag) & mask)
        unread.remove(expected)
        message = await rng.choice([server, server.worker]).recv(tag, mask=mask)
        assert (int(message.data), message.tag) == expected


@pytest.mark.parametrize("posted_first", [True, False])
async def test_messages_match_in_the_order_sent_whatever_their_protocols(make_pair, posted_first):
    client, server = await make_pair(**THRESHOLD)
    sizes = [LARGE, SMALL, MULTI, 0, LARGE + 1, SMALL + 1]
    receives = [await started(server.recv()) if posted_first else server.recv() for _ in sizes]
    sends = [await started(client.send(bytes(size))) for size in sizes]
    assert [len((await receive).data) for receive in receives] == sizes
    await asyncio.gather(*sends)


async def test_an_endpoint_never_gets_the_messages_of_another(make_worker):
    listener, worker = make_worker().listen(), make_worker()
    clients = [await worker.connect("127.0.0.1", listener.port) for _ in range(2)]
    servers = [await listener.accept() for _ in clients]
    await deliver(clients[0], 7)
    waiting = await started(servers[1].recv())
    await deliver(clients[1], 8)
    assert (await waiting).tag == 8
    message = await listener.worker.recv()
    assert (message.tag, message.endpoint) == (7, servers[0])


async def test_a_worker_receive_outlives_one_peers_reset_and_abort(make_worker):
    listener = make_worker().listen()
    bad, good = [await make_worker().connect("127.0.0.1", listener.port) for _ in range(2)]
    waiting = await started(listener.worker.recv())
    await bad.reset()
    bad.abort()
    await until(lambda: len(listener.worker.endpoints) == 1)
    await good.send(b"fine")
    assert (await waiting).data == b"fine"


async def test_closing_a_worker_fails_its_receives(make_worker):
    worker = make_worker()
    waiting = await started(worker.recv())
    await worker.close()
    for receive in waiting, worker.recv(), worker.recv_into(bytearray(1)):
        with pytest.raises(aioucx.EndpointClosedError, match=str(worker.port)):
            await receive
