"""Closing and aborting, seen from both ends."""

import asyncio
import contextlib

import pytest

import aioucx
from aioucx.testing import Direction
from tests.aio.messages import LARGE, MULTI, THRESHOLD, cut_after, payload, transfer
from tests.aio.waiting import started, until


@pytest.mark.usefixtures("each_loop")
@pytest.mark.parametrize("size", [1, 600, 5000])
async def test_close_delivers_everything_and_then_a_clean_end_under_loss(make_relayed_pair, size):
    client, server, relay = await make_relayed_pair(mtu=1500)
    relay.configure(loss="10%")
    for tag in range(100):
        await client.send(payload(size), tag)
    await client.close()
    client.worker.abort()
    assert [message.tag async for message in server] == list(range(100))


async def test_a_lost_end_marker_is_sent_again(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    relay.partition()
    close = await started(client.close())
    await until(lambda: relay.stats().partitioned >= 2)
    relay.heal()
    await close
    assert isinstance(await server.wait_closed(), aioucx.EndpointClosedError)


@pytest.mark.costly
async def test_close_raises_if_data_stays_unacknowledged(make_relayed_pair, caplog):
    client, _, relay = await make_relayed_pair(close_timeout="50ms")
    relay.partition()
    await client.send(b"lost")
    with pytest.raises(aioucx.PeerTimeoutError, match="close_timeout"):
        await client.close()
    assert client.closed
    assert "messages may be lost" in caplog.text
    await client.close()


async def test_close_fails_the_peers_unmatched_sends_and_our_receives(make_pair):
    client, server = await make_pair(**THRESHOLD)
    await client.send(b"unread", 1)
    pending = [client.send(bytes(LARGE), 1), client.flush(), client.recv(), server.recv(2)]
    tasks = [await started(each) for each in pending]
    await until(server.probe)
    await server.close()
    for task in tasks:
        with pytest.raises(aioucx.EndpointClosedError, match=r"127\.0\.0\.1"):
            await task
    assert server.worker.probe() is None
    assert server.worker.stats().unexpected_bytes == 0


async def test_close_lets_another_tasks_rendezvous_finish(make_pair):
    client, server = await make_pair(**THRESHOLD)
    tasks = [await started(client.send(payload(LARGE))), await started(client.close())]
    assert [message.data async for message in server] == [payload(LARGE)]
    await asyncio.gather(*tasks)


async def test_closing_in_the_middle_of_a_receive_ends_both_sides(make_relayed_pair):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    send, receive = await started(client.send(bytes(LARGE))), await started(server.recv())
    await cut_after(relay, LARGE // 2)
    # The rest stays cut off, or it may be acknowledged before the sender hears of the close.
    relay.drop_if = lambda datagram: len(datagram.data) > 1000
    closing = await started(server.close())
    await until(send.done)
    relay.drop_if = None
    await closing
    for task in send, receive:
        with pytest.raises(aioucx.EndpointClosedError):
            await task


@pytest.mark.usefixtures("each_loop", "each_socket")
async def test_crossing_closes_with_unmatched_sends_do_not_deadlock(make_pair):
    pair = await make_pair(rndv_thresh=0)
    sends = [await started(ep.send(b"unwanted")) for ep in pair]
    await asyncio.gather(*(ep.close() for ep in pair))
    for send in sends:
        with pytest.raises(aioucx.EndpointClosedError):
            await send


@pytest.mark.parametrize("operation", ["send", "recv", "recv_into", "reset"])
@pytest.mark.parametrize("closer", [0, 1], ids=["here", "there"])
async def test_a_closed_endpoint_takes_no_more_work(pair, closer, operation):
    await pair[closer].close()
    await pair[0].wait_closed()
    arguments = [bytearray(1)] if operation in ("send", "recv_into") else []
    for _ in range(2):
        with pytest.raises(aioucx.EndpointClosedError):
            await getattr(pair[0], operation)(*arguments)
    await pair[0].close()


@pytest.mark.parametrize("reader", ["endpoint", "worker"])
async def test_what_came_before_an_abort_stays_readable(pair, reader):
    client, server = pair
    for data in b"one", payload(MULTI):
        await client.send(data)
    await client.flush()
    client.abort()
    assert isinstance(await server.wait_closed(), aioucx.PeerLostError)
    source = server if reader == "endpoint" else server.worker
    assert [(await source.recv()).data for _ in range(2)] == [b"one", payload(MULTI)]
    with pytest.raises(aioucx.PeerLostError, match="aborted"):
        await anext(server)


async def test_half_a_message_is_an_error_and_not_a_gap(make_relayed_pair):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    await transfer(client, server, bytes(900_000))  # earns the room to send the next eagerly
    send = await started(client.send(bytes(900_000)))
    await cut_after(relay, 300_000)
    relay.drop_if = None
    client.abort()
    with pytest.raises(aioucx.PeerLostError):
        await server.recv()
    await asyncio.gather(send, return_exceptions=True)


async def test_a_lost_abort_is_found_out_by_the_next_keepalive(make_relayed_pair):
    client, server, relay = await make_relayed_pair(keepalive="20ms")
    relay.partition()
    client.abort()
    await until(lambda: relay.stats(Direction.TO_SERVER).partitioned)
    relay.heal()
    with pytest.raises(aioucx.PeerLostError, match="does not know this connection"):
        await server.recv()


async def test_close_raises_if_the_peer_aborted_before_it_had_everything(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    relay.drop_if = lambda datagram: datagram.direction == Direction.TO_SERVER
    await client.send(b"lost")
    server.abort()
    await until(lambda: client.closed)
    with pytest.raises(aioucx.PeerLostError, match="aborted"):
        await client.close()


@pytest.mark.parametrize("block", ["endpoint", "worker"])
async def test_leaving_by_an_exception_delivers_what_send_accepted(make_relayed_pair, block):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    relay.configure(loss="10%")
    with contextlib.suppress(KeyError):
        async with client if block == "endpoint" else client.worker:
            for tag in range(20):
                await client.send(bytes(2000), tag)
            unmatched = await started(client.send(bytes(LARGE)))
            raise KeyError
    with pytest.raises(aioucx.EndpointClosedError):
        await unmatched
    assert [(await server.recv()).tag for _ in range(20)] == list(range(20))
    with pytest.raises(aioucx.PeerLostError):
        await server.recv()


@pytest.mark.slow
async def test_leaving_by_an_exception_gives_up_soon_and_logs_the_loss(make_relayed_pair, caplog):
    client, _, relay = await make_relayed_pair()
    relay.partition()
    with pytest.raises(KeyError):
        async with asyncio.timeout(10), client:
            await client.send(b"lost")
            raise KeyError
    assert "messages may be lost" in caplog.text


async def test_closing_a_worker_flushes_every_endpoint_and_frees_its_port(make_worker):
    listener, worker = make_worker().listen(), make_worker()
    async with worker:
        for tag in range(5):
            await (await worker.connect("127.0.0.1", listener.port)).send(bytes(MULTI), tag)
    make_worker(port=worker.port)
    for tag in range(5):
        assert [message.tag async for message in await listener.accept()] == [tag]
