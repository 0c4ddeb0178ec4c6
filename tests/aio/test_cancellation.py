"""A cancelled receive loses nothing, and a cancelled send arrives whole or not at all."""

import asyncio
import contextlib
import inspect
import itertools

import pytest

import aioucx
from aioucx.testing import Relay
from tests.aio.messages import (
    LARGE,
    THRESHOLD,
    assert_works,
    cut_after,
    each_size,
    payload,
    transfer,
)
from tests.aio.waiting import TIMEOUT, cancel, started, turns, until

END = 2**32  # the tag of a last message


async def by_timeout(coroutine, seconds):
    async with asyncio.timeout(seconds):
        return await coroutine


async def by_task_group(coroutine, seconds):
    async def fail():
        await asyncio.sleep(seconds)
        raise TimeoutError

    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            task, failing = group.create_task(coroutine), group.create_task(fail())
            task.add_done_callback(lambda _: failing.cancel())
    if task.cancelled():
        raise TimeoutError
    return task.result()


each_way = pytest.mark.parametrize("limit", [by_timeout, asyncio.wait_for, by_task_group])
each_receive = pytest.mark.parametrize(
    "receive",
    [
        lambda ep, buffer: ep.recv(),
        lambda ep, buffer: ep.recv_into(buffer),
        lambda ep, buffer: ep.worker.recv_into(buffer),
    ],
    ids=["recv", "recv_into", "worker.recv_into"],
)


async def persist(limit, attempt, seconds):
    """Try again and again under a short time limit."""
    async with asyncio.timeout(TIMEOUT):
        while True:
            with contextlib.suppress(TimeoutError):
                return await limit(attempt(), seconds)


@pytest.mark.usefixtures("each_loop")
@each_size
@each_receive
async def test_a_receive_cancelled_at_any_turn_keeps_the_message_in_place(make_pair, size, receive):
    client, server = await make_pair(poll_time=0, **THRESHOLD)
    data = payload(size)
    for delay in itertools.count():
        buffer = bytearray(size)
        task = await started(receive(server, buffer))
        sends = [asyncio.create_task(client.send(each)) for each in (data, b"next")]
        await turns(delay)
        if not await cancel(task):
            break
        buffer.clear()
        assert (await server.recv()).data == data
        assert (await server.recv()).data == b"next"
        await asyncio.gather(*sends)
    assert delay
    assert task.result().data == data
    await asyncio.gather(*sends)


@pytest.mark.usefixtures("each_loop")
@each_size
@pytest.mark.parametrize("into", [False, True], ids=["recv", "recv_into"])
async def test_a_send_cancelled_at_any_turn_arrives_whole_or_not_at_all(make_pair, size, into):
    client, server = await make_pair(poll_time=0, **THRESHOLD)
    data = payload(size)
    for delay in itertools.count():
        buffer = bytearray(data)
        receive = await started(server.recv_into(bytearray(size)) if into else server.recv())
        send = asyncio.create_task(client.send(buffer))
        await turns(delay)
        cancelled = await cancel(send)
        buffer[:] = bytes(size)
        buffer.clear()
        await client.send(b"", END)
        message = await receive
        if message.tag != END or not cancelled:
            assert message.data == data
            assert (await server.recv()).tag == END
        if not cancelled:
            break


@pytest.mark.usefixtures("each_loop")
@each_way
@each_receive
async def test_a_loop_of_short_time_outs_finishes_a_large_receive(pair, limit, receive):
    client, server = pair
    data, buffer = payload(1 << 20) * 32, bytearray(32 << 20)
    send = await started(client.send(data))
    message = await persist(limit, lambda: receive(server, buffer), 0.001)
    assert bytes(message.data) == data
    await send


@pytest.mark.usefixtures("each_loop")
@each_way
async def test_time_outs_on_both_sides_of_a_lossy_path_corrupt_nothing(make_relayed_pair, limit):
    client, server, relay = await make_relayed_pair(rndv_thresh="300k")
    relay.configure(loss="5%", duplicate="5%", reorder="5%")
    sizes = [10, 5000, 100_000, 270_000, 400_000] * 12
    returned, received = set(), []

    async def send_all():
        for tag, size in enumerate(sizes):
            buffer = bytearray(payload(size, tag))
            with contextlib.suppress(TimeoutError):
                await limit(client.send(buffer, tag), 0.001 * (1 + tag % 7))
                returned.add(tag)
            buffer[:] = bytes(size)
        await client.send(b"", END)

    sending, buffer = await started(send_all()), bytearray(max(sizes))
    while (message := await persist(limit, lambda: server.recv_into(buffer), 0.001)).tag != END:
        assert bytes(message.data) == payload(sizes[message.tag], message.tag)
        received.append(message.tag)
    await sending
    assert received == sorted(set(received))
    assert returned <= set(received)
    assert len(returned) < len(sizes)


@each_way
async def test_a_cancelled_unmatched_send_is_withdrawn(pair, limit):
    client, server = pair
    buffer = bytearray(b"a") * (64 << 20)
    with pytest.raises(TimeoutError):
        await limit(client.send(buffer), 0.01)
    buffer[:] = bytes(len(buffer))
    await client.flush()
    await assert_works(client, server)


@pytest.mark.without_tls  # it knows a datagram by its content
async def test_a_send_cancelled_with_data_lost_in_flight_resends_the_original(make_relayed_pair):
    client, server, relay = await make_relayed_pair(rndv_thresh=0)
    await transfer(client, server, bytes(LARGE))  # opens the windows, so that all of it leaves
    relay.drop_if = lambda datagram: b"original" in datagram.data
    buffer = bytearray(b"original" * 50)
    receive, send = await started(server.recv()), await started(client.send(buffer))
    await until(lambda: relay.stats().filtered)
    assert await cancel(send)
    buffer[:] = bytes(len(buffer))
    relay.drop_if = None
    assert (await receive).data == b"original" * 50


async def test_a_receive_cancelled_midway_never_touches_its_buffer_again(make_relayed_pair):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    data, buffer = payload(LARGE), bytearray(LARGE)
    send, receive = await started(client.send(data)), await started(server.recv_into(buffer))
    await cut_after(relay, LARGE // 2)
    assert await cancel(receive)
    assert buffer[:1000] == data[:1000]
    buffer[:] = bytes(LARGE)
    relay.drop_if = None
    await send  # the transfer goes on with no receive posted
    assert (await server.recv()).data == data
    assert buffer == bytes(LARGE)


@pytest.mark.parametrize("meanwhile", ["nothing", "second cancel", "withdrawal", "reset"])
async def test_a_large_cancelled_receive_leaves_its_buffer_over_several_turns(pair, meanwhile):
    client, server = pair
    data, buffer = payload(1_000_003) * 64, bytearray(64 * 1_000_003)
    send, receive = await started(client.send(data)), await started(server.recv_into(buffer))
    middle = slice(len(data) // 2, len(data) // 2 + 8)
    while buffer[middle] != data[middle]:
        await turns(1)
    receive.cancel()
    await turns(3)
    assert not receive.done()
    if meanwhile == "second cancel":
        receive.cancel()
    elif meanwhile == "withdrawal":
        await cancel(send)
    elif meanwhile == "reset":
        await server.reset()
    await asyncio.wait([receive])
    assert receive.cancelled()
    buffer.clear()
    if meanwhile in ("nothing", "second cancel"):
        assert (await server.recv()).data == data
    await asyncio.gather(send, return_exceptions=True)
    await assert_works(client, server)


async def test_a_cancelled_receive_hands_its_message_to_the_next_in_line(make_relayed_pair):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    first, second = await started(server.recv()), await started(server.recv())
    send = await started(client.send(payload(LARGE)))
    await cut_after(relay, LARGE // 2)
    await cancel(first)
    relay.drop_if = None
    assert (await second).data == payload(LARGE)
    await send


async def test_sends_cancelled_while_they_wait_for_room_leave_no_gap(make_pair):
    client, server = await make_pair(recv_budget="64k")
    sends = [await started(client.send(bytes(2000), tag)) for tag in range(100)]
    cancelled = {tag for tag in range(99, 50, -2) if await cancel(sends[tag])}
    assert cancelled
    for tag in sorted(set(range(100)) - cancelled):
        assert (await server.recv()).tag == tag
    await assert_works(client, server)


@each_way
@pytest.mark.parametrize("wait", ["flush", "reset", "wait_closed"])
async def test_cancelling_a_wait_leaves_the_endpoint_working(make_relayed_pair, limit, wait):
    client, server, relay = await make_relayed_pair()
    relay.partition()
    await client.send(b"first")
    with pytest.raises(TimeoutError):
        await limit(getattr(client, wait)(), 0.005)
    relay.heal()
    if wait == "reset":
        with pytest.raises(aioucx.EndpointResetError):
            await server.recv()
    else:
        assert (await server.recv()).data == b"first"
    await assert_works(client, server)


@each_way
@pytest.mark.parametrize("whole_worker", [False, True], ids=["endpoint", "worker"])
async def test_cancelling_a_close_aborts(make_pair, limit, whole_worker):
    client, server = await make_pair(rndv_thresh=0)
    unmatched = await started(client.send(b"never received"))
    with pytest.raises(TimeoutError):
        await limit((client.worker if whole_worker else client).close(), 0.005)
    with pytest.raises(aioucx.EndpointClosedError):
        await unmatched
    assert isinstance(await server.wait_closed(), aioucx.PeerLostError)


@pytest.mark.usefixtures("each_loop")
async def test_a_connect_cancelled_at_any_turn_leaves_no_connection(make_worker, cleanup):
    server, worker = make_worker(keepalive="20ms"), make_worker(poll_time=0)
    relay = await cleanup.enter_async_context(Relay("127.0.0.1", server.listen().port))
    for delay in itertools.count():
        connect = asyncio.create_task(worker.connect(relay.host, relay.port))
        await turns(delay)
        if not await cancel(connect):
            break
        assert not worker.endpoints
    await connect.result().close()
    await until(lambda: not server.endpoints)


async def test_an_accept_cancelled_at_any_turn_loses_no_endpoint(make_worker):
    listener, worker = make_worker().listen(), make_worker(poll_time=0)
    for delay in itertools.count():
        accept = await started(listener.accept())
        connect = await started(worker.connect("127.0.0.1", listener.port))
        await turns(delay)
        cancelled = await cancel(accept)
        accepted = await listener.accept() if cancelled else accept.result()
        assert accepted.uid == (await connect).uid
        if not cancelled:
            break


def test_every_async_method_says_what_cancelling_it_does():
    owners = aioucx, aioucx.Worker, aioucx.Listener, aioucx.Endpoint, aioucx.Probe
    silent = [
        member.__qualname__
        for owner in (*owners, aioucx.ActiveMessage)
        for name, member in vars(owner).items()
        if inspect.iscoroutinefunction(member) and not name.startswith("_")
        if "cancel" not in member.__doc__.lower()
    ]
    assert not silent


async def test_a_receive_that_is_cancelled_after_its_match_does_not_count(pair):
    client, server = pair
    receive = await started(server.recv())
    await client.send(b"x")
    await client.drain()
    server._scheduler.read(True)
    assert await cancel(receive)
    assert server.stats().messages_received == 0
    await server.recv()
    assert server.stats().messages_received == 1
