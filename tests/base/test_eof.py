"""`send_eof` ends one direction, behind all that was sent."""

import asyncio

import pytest

import aioucx
from aioucx.wire import frames
from tests.aio.hardship import SIZES, each_hardship
from tests.aio.messages import LARGE, THRESHOLD, cut_after, payload, transfer
from tests.aio.waiting import cancel, started, until


async def read_all(ep):
    return [message.data async for message in ep]


@pytest.mark.usefixtures("each_loop")
async def test_a_client_sends_all_and_then_reads_the_answer(api):
    async def count(ep):
        await ep.send_obj(len(await read_all(ep)))

    async with (
        await api.listen(count) as listener,
        await api.connect("127.0.0.1", listener.port) as ep,
    ):
        for _ in range(100):
            await ep.send(b"one more")
        await ep.send_eof()
        assert [message.obj() async for message in ep] == [100]


@each_hardship
@pytest.mark.costly
async def test_it_comes_behind_sends_that_still_wait(make_relayed_pair, hardship):
    async with hardship(make_relayed_pair) as (client, server):
        messages = [payload(size) for size in SIZES * 3]
        sends = [await started(client.send(data)) for data in messages]
        eof = await started(client.send_eof())
        assert await read_all(server) == messages
        await asyncio.gather(eof, *sends)


@pytest.mark.parametrize("flow_control", ["window", "none"])
async def test_it_comes_behind_messages_that_are_refused_and_repeated(make_pair, flow_control):
    client, server = await make_pair(flow_control=flow_control, rx_queue_len=2)
    sends = [await started(client.send(bytes([number]))) for number in range(10)]
    eof = await started(client.send_eof())
    await until(lambda: server.probe())
    assert await read_all(server) == [bytes([number]) for number in range(10)]
    await asyncio.gather(eof, *sends)


async def test_every_kind_of_send_is_refused_after_it(api, pair):
    client, _ = pair
    await client.send_eof()
    await client.send_eof()
    for send in client.send, client.send_sync, client.send_obj, client.stream_send:
        with pytest.raises(aioucx.EndpointClosedError, match="send_eof"):
            await send(b"late")
    if api is aioucx:
        with pytest.raises(aioucx.EndpointClosedError, match="send_eof"):
            await client.send_am(1)
    with pytest.raises(aioucx.EndpointClosedError, match="send_eof"):
        client.try_send(b"late")


async def test_it_ends_each_kind_of_receive_that_waits_or_follows(pair):
    def receives():
        return server.recv(), server.recv_into(bytearray(1), 5), server.stream_recv(1, exact=True)

    client, server = pair
    waiting = [await started(receive) for receive in receives()]
    await client.send_eof()
    for receive in *waiting, *receives():
        with pytest.raises(aioucx.EndpointClosedError):
            await receive
    assert await server.stream_recv(1) == b""


async def test_the_other_direction_and_remote_memory_work_on(pair):
    client, server = pair
    await client.send_eof()
    assert await read_all(server) == []
    assert not (client.closed or server.closed)
    assert await transfer(server, client, payload(LARGE)) == payload(LARGE)
    with server.worker.map_memory(memory := bytearray(4)) as region:
        await client.put(b"data", region.key)
    assert memory == b"data"
    await server.send_eof()
    assert await read_all(client) == []
    await asyncio.gather(client.close(), server.close())


async def test_what_came_before_it_on_each_channel_is_there_for_a_late_reader(api, make_pair):
    client, server = await make_pair(**THRESHOLD)
    data, handled = payload(LARGE), asyncio.Queue()
    calls = [client.send(data, 1), client.stream_send(data)]
    if api is aioucx:
        calls.append(client.send_am(2, data))
    sends = [await started(call) for call in calls]
    await client.send_eof()
    with pytest.raises(aioucx.EndpointClosedError):
        await server.recv(tag=9)

    async def handle(message):
        handled.put_nowait(await message.fetch())

    if api is aioucx:
        server.worker.set_am_handler(2, handle)
        assert await handled.get() == data
    assert (await server.probe(1, remove=True).recv()).data == data
    assert await server.stream_recv(LARGE, exact=True) == data
    assert await server.stream_recv(1) == b""
    await asyncio.gather(*sends)


async def test_a_rendezvous_that_is_withdrawn_behind_it_ends_the_receive(make_relayed_pair):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    send = await started(client.send(bytes(10 * LARGE)))
    await client.send_eof()
    reading = await started(read_all(server))
    await cut_after(relay, 200_000)
    await cancel(send)
    relay.drop_if = None
    assert await reading == []


async def test_a_peer_that_dies_with_a_message_owed_is_no_clean_end(make_pair):
    client, server = await make_pair(**THRESHOLD)
    send = await started(client.send(bytes(LARGE)))
    await client.send_eof()
    await until(lambda: server._connection.has_eof)
    client.abort()
    await asyncio.gather(send, server.wait_closed(), return_exceptions=True)
    with pytest.raises(aioucx.PeerLostError):
        await read_all(server)


async def test_a_peer_that_dies_with_nothing_owed_has_ended_cleanly(pair):
    client, server = pair
    await client.send(b"all")
    await client.send_eof()
    await client.flush()
    client.abort()
    await server.wait_closed()
    assert await read_all(server) == [b"all"]


@pytest.mark.costly
async def test_cancelling_it_only_stops_the_waiting(make_pair):
    client, server = await make_pair(recv_budget="64k")
    sends = [await started(client.send(bytes(5000))) for _ in range(200)]
    assert await cancel(await started(client.send_eof()))
    assert len(await read_all(server)) == 200
    await asyncio.gather(*sends)


async def test_it_follows_once_the_sends_before_it_are_cancelled(make_pair):
    client, server = await make_pair(recv_budget="64k")
    sends = [await started(client.send(bytes(5000))) for _ in range(200)]
    eof = await started(client.send_eof())
    for send in sends:
        send.cancel()
    await eof
    await asyncio.wait(sends)
    assert len(await read_all(server)) >= sum(not send.cancelled() for send in sends)


@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_it_does_not_wait_for_a_peer_that_has_ended(make_pair, ending):
    client, server = await make_pair(recv_budget="64k")
    sends = [await started(client.send(bytes(5000))) for _ in range(200)]
    eof = await started(client.send_eof())
    await server.close() if ending == "close" else server.abort()
    outcome, *_ = await asyncio.gather(eof, *sends, return_exceptions=True)
    assert outcome is None or isinstance(outcome, ConnectionError)
    with pytest.raises(ConnectionError):
        await client.send_eof()


@pytest.mark.parametrize("resetter", [0, 1], ids=["sender", "receiver"])
async def test_it_outlasts_a_reset(pair, resetter):
    client, server = pair
    await client.send(b"discarded")
    await client.send_eof()
    await pair[resetter].reset()
    with pytest.raises(aioucx.EndpointResetError):
        await pair[1 - resetter].flush()
    with pytest.raises(aioucx.EndpointClosedError):
        await client.send(b"late")
    assert await read_all(server) == []
    assert await transfer(server, client, b"answer") == b"answer"


@pytest.mark.without_tls  # it knows a datagram by its content
async def test_an_eof_that_the_peers_end_overtakes_is_no_loss(make_relayed_pair, caplog):
    client, server, relay = await make_relayed_pair()
    await client.send(b"all")
    await client.flush()
    eof = frames.FRAME.pack(frames.EOF, 0, 0)
    relay.drop_if = lambda datagram: eof in datagram.data
    await client.send_eof()
    await until(lambda: relay.stats().filtered)
    server.abort()
    await client.wait_closed()
    await client.close()
    assert "may be lost" not in caplog.text
