"""`auto_accept` and `Worker.messages`: one loop that reads all that many peers send."""

import asyncio
import contextlib
import gc
import weakref

import pytest

import aioucx
from aioucx.testing import Relay
from tests.aio.hardship import RENDEZVOUS, SIZES, impatiently
from tests.aio.messages import LARGE, THRESHOLD, cut_after, payload
from tests.aio.waiting import started, until
from tests.base.adapter import unadapted

HOST = "127.0.0.1"


async def produce(api, port, count, first=0):
    async with await api.connect(HOST, port) as ep:
        for tag in range(first, first + count):
            await ep.send(b"record", tag)


async def tags(messages):
    return sorted([message.tag async for message in messages])


@pytest.mark.usefixtures("each_loop")
@pytest.mark.costly
async def test_a_late_reader_gets_all_that_departed_peers_sent(api, caplog):
    async with await api.listen(auto_accept=True) as listener:
        await asyncio.gather(*(produce(api, listener.port, 1000, 1000 * n) for n in range(8)))
        await until(lambda: not listener.worker.endpoints)
        gc.collect()
        assert await tags(listener.worker.messages(peers=8)) == list(range(8000))
    assert not caplog.records


@pytest.mark.costly
async def test_a_handlers_return_says_how_many_messages_it_discards(api, make_worker, caplog):
    listener = make_worker().listen(lambda ep: ep.wait_closed())
    await asyncio.gather(produce(api, listener.port, 1000), produce(api, listener.port, 7))
    await until(lambda: len(caplog.records) == 2)
    assert sorted((each.levelname, each.count) for each in caplog.records) == [
        ("WARNING", 7),
        ("WARNING", 1000),
    ]


async def test_the_count_has_each_channel_and_protocol_once(api, make_worker, caplog):
    listener = make_worker(**THRESHOLD).listen(lambda ep: ep.recv(tag=1))
    ep = await make_worker(**THRESHOLD).connect(HOST, listener.port)
    channels = [ep.send, ep.stream_send]
    if api is aioucx:
        channels.append(lambda data: ep.send_am(1, data))
    sends = [await started(send(bytes(size))) for send in channels for size in (1, LARGE)]
    await ep.send(b"the others have come", tag=1)
    await asyncio.gather(*sends, ep.wait_closed(), return_exceptions=True)
    await until(lambda: caplog.records)
    assert [each.count for each in caplog.records] == [2 * len(channels)]


async def test_a_handler_that_closes_its_endpoint_itself_draws_no_warning(api, make_worker, caplog):
    async def refuse(ep):
        await ep.recv(tag=1)
        await ep.close()

    async with make_worker().listen(refuse) as listener:
        await produce(api, listener.port, 2)
    assert not caplog.records


async def test_there_is_no_backlog_to_fill_or_accept_from(make_worker):
    worker = make_worker(accept_backlog=1)
    with pytest.raises(ValueError, match="without a handler"):
        worker.listen(print, auto_accept=True)
    listener = worker.listen(auto_accept=True)
    await asyncio.gather(*(worker.connect(HOST, listener.port) for _ in range(5)))
    with pytest.raises(RuntimeError, match="auto_accept"):
        await listener.accept()


async def test_an_endpoint_that_is_read_out_is_freed(api, make_worker):
    worker = make_worker()
    worker.listen(auto_accept=True)
    await produce(api, worker.port, 3)
    endpoints = {weakref.ref(unadapted(message.endpoint)) async for message in worker.messages(1)}
    await until(lambda: not worker.endpoints)
    gc.collect()
    assert [each() for each in endpoints] == [None]
    assert worker.stats().unexpected_bytes == 0


@pytest.mark.parametrize("ending", ["close", "send_eof"])
async def test_every_size_arrives_under_loss_for_two_readers(make_worker, cleanup, ending):
    async def send_all():
        ep = await make_worker(**settings).connect(HOST, relay.port)
        for size in SIZES:
            await ep.send(payload(size), size)
        await getattr(ep, ending)()

    settings = {"mtu": 9000, "rndv_thresh": RENDEZVOUS, "recv_budget": "1m"}
    worker = make_worker(**settings)
    worker.listen(auto_accept=True)
    relay = await cleanup.enter_async_context(Relay(HOST, worker.port, loss="5%", reorder="5%"))
    readers = tags(worker.messages(3)), tags(worker.messages(3))
    first, second, *_ = await asyncio.gather(*readers, send_all(), send_all(), send_all())
    assert sorted(first + second) == sorted(SIZES * 3)


async def test_a_time_out_around_each_step_loses_nothing(make_worker):
    async def send_all():
        ep = await make_worker().connect(HOST, worker.port)
        sends = [await started(ep.send(payload(size), size)) for size in (1, LARGE, 2, LARGE)]
        await asyncio.gather(ep.send_eof(), *sends)

    worker, got = make_worker(), []
    worker.listen(auto_accept=True)
    sender, messages = await started(send_all()), worker.messages(peers=1)
    with contextlib.suppress(StopAsyncIteration):
        while True:
            got.append((await impatiently(messages.__anext__)).data)
    assert got == [payload(size) for size in (1, LARGE, 2, LARGE)]
    await sender


async def test_a_lost_peer_is_raised_only_after_all_else_is_read(api, make_worker):
    worker, got = make_worker(), []
    worker.listen(auto_accept=True)
    doomed = await make_worker().connect(HOST, worker.port)
    await doomed.send(b"", 100)
    await doomed.flush()
    doomed.abort()
    producer = await started(produce(api, worker.port, 50))
    with pytest.raises(aioucx.PeerLostError, match="aborted"):
        async for message in worker.messages(peers=2):
            got.append(message.tag)
    assert sorted(got) == [*range(50), 100]
    await producer


@pytest.mark.parametrize("size", [270_000, 10 * LARGE], ids=["chunked", "rendezvous"])
@pytest.mark.parametrize("eof", [False, True])
async def test_a_peer_that_dies_in_mid_message_is_a_loss(make_relayed_pair, size, eof):
    client, server, relay = await make_relayed_pair(mtu=1500, **THRESHOLD)
    reading = await started(tags(server.worker.messages(peers=1)))
    send = await started(client.send(bytes(size)))
    if eof:
        await client.send_eof()
    await cut_after(relay, 50_000)
    relay.drop_if = lambda datagram: len(datagram.data) > 100
    client.abort()
    with pytest.raises(aioucx.PeerLostError):
        await reading
    await asyncio.gather(send, return_exceptions=True)


async def test_a_peer_counts_once_through_an_eof_a_reset_and_a_close(api, make_worker):
    worker = make_worker()
    worker.listen(auto_accept=True)
    reading = await started(tags(worker.messages(peers=2)))
    async with await make_worker().connect(HOST, worker.port) as ep:
        await ep.reset()
        await ep.send_eof()
        await ep.flush()
        await ep.reset()
    await until(lambda: not worker.endpoints)
    await produce(api, worker.port, 2)
    assert await reading == [0, 1]


async def test_a_message_that_is_too_large_does_not_end_the_iteration(make_worker):
    worker = make_worker(max_message_size=100)
    worker.listen(auto_accept=True)
    async with await make_worker().connect(HOST, worker.port) as ep:
        await ep.send(bytes(101), 1)
        await ep.send(bytes(100), 2)
    messages = worker.messages(peers=1)
    with pytest.raises(aioucx.TruncatedError):
        await anext(messages)
    assert await tags(messages) == [2]


@pytest.mark.parametrize("peers", [None, 5])
@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_it_ends_with_the_worker(pair, peers, ending):
    _, server = pair
    reading = await started(tags(server.worker.messages(peers)))
    await server.worker.close() if ending == "close" else server.worker.abort()
    assert await reading == await tags(server.worker.messages(peers)) == []


async def test_without_a_count_it_outlasts_lost_peers(api, pair):
    client, server = pair
    reading = await started(tags(server.worker.messages()))
    client.abort()
    await server.wait_closed()
    await produce(api, server.worker.port, 2)
    await server.worker.close()
    assert await reading == [0, 1]


async def test_the_count_is_checked_at_once(make_worker):
    worker = make_worker()
    assert await tags(worker.messages(peers=0)) == []
    for peers, error in (-1, ValueError), (2.0, TypeError):
        with pytest.raises(error, match="peers"):
            worker.messages(peers)
