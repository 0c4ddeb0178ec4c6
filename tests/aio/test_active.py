import asyncio
import contextvars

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


def collect(endpoint, id=1):
    """A queue of each message's header and data, or of the error from fetching it."""
    queue = asyncio.Queue()

    async def handler(message):
        try:
            queue.put_nowait((message.header, await message.fetch()))
        except aioucx.Error as error:
            queue.put_nowait(error)

    endpoint.worker.set_am_handler(id, handler)
    return queue


@each_protocol
async def test_a_handler_gets_the_message_and_can_reply(pair, size):
    client, server = pair
    seen, replies = [], collect(client, 2)

    async def handler(message):
        seen.append((message.id, message.size, message.endpoint, message.data is None))
        await message.endpoint.send_am(2, await message.fetch(), header=message.header[::-1])

    server.worker.set_am_handler(0xFFFF, handler)
    await client.send_am(0xFFFF, payload(size), header=b"abc")
    assert await replies.get() == (b"cba", payload(size))
    rendezvous = size == LARGE
    assert seen == [(0xFFFF, size, server, rendezvous)]
    assert (client.stats().rndv_sends, client.stats().eager_sends) == (rendezvous, not rendezvous)


async def test_the_table_decides_by_the_size_of_the_data_alone(make_pair):
    client, server = await make_pair(rndv_thresh="8k")
    eager = []
    server.worker.set_am_handler(1, lambda message: eager.append(message.data is not None))
    await client.send_am(1, bytes(8191), header=bytes(8192))
    await client.send_am(1, bytes(8192))
    assert eager == [True, False]


@each_protocol
async def test_fetch_into_fills_a_buffer_or_refuses_a_short_one(pair, size):
    client, server = pair
    buffers, outcomes = [bytearray(size + 1), bytearray(size - 1)], asyncio.Queue()

    async def handler(message):
        fetching = message.fetch_into(buffers.pop())
        outcomes.put_nowait(*await asyncio.gather(fetching, return_exceptions=True))

    server.worker.set_am_handler(1, handler)
    for _ in range(2):
        await client.send_am(1, payload(size))
    assert isinstance(await outcomes.get(), aioucx.TruncatedError)
    assert await outcomes.get() == payload(size)


@pytest.mark.parametrize("decline", [aioucx.ActiveMessage.decline, lambda message: None])
async def test_data_that_is_declined_or_ignored_never_travels(make_relayed_pair, decline):
    client, server, relay = await make_relayed_pair()
    kept = []
    server.worker.set_am_handler(1, lambda message: (kept.append(message), decline(message)))
    with relay.record() as recording:
        await client.send_am(1, bytes(LARGE))
        await client.flush()
    assert sum(len(datagram.data) for datagram in recording) < LARGE // 1000
    with pytest.raises(aioucx.WithdrawnError, match="declined"):
        await kept[0].fetch()


async def test_a_message_waits_for_its_handler_and_holds_up_no_other(pair):
    client, server = pair
    others = collect(server, 2)
    collect(server, 1)
    server.worker.set_am_handler(1, None)
    await client.send_am(1, b"early")
    await client.send_am(2, b"other")
    assert await others.get() == (b"", b"other")
    assert await collect(server, 1).get() == (b"", b"early")


async def test_a_handler_that_raises_is_logged_and_the_next_runs(pair, caplog):
    client, server = pair
    server.worker.set_am_handler(2, lambda message: 1 / 0)
    messages = collect(server)
    await client.send_am(2, bytes(LARGE))
    await client.send_am(1, b"next")
    assert await messages.get() == (b"", b"next")
    (record,) = caplog.records
    assert (record.id, record.exc_info[0]) == (2, ZeroDivisionError)


async def test_bad_arguments_are_named(pair):
    client, server = pair
    with pytest.raises(ValueError, match=r"id must be from 0 to 2\*\*16"):
        await client.send_am(1 << 16)
    with pytest.raises(ValueError, match="header has 8193 bytes"):
        await client.send_am(1, header=bytes(8193))
    with pytest.raises(TypeError, match="header must be a bytes-like"):
        await client.send_am(1, header="text")
    with pytest.raises(TypeError, match="handler must be a function"):
        server.worker.set_am_handler(1, "handler")


@each_hardship
async def test_handlers_run_once_each_in_the_order_sent(make_relayed_pair, hardship):
    expected = [(bytes([at]), payload(size)) for at, size in enumerate(SIZES * 3)]
    async with hardship(make_relayed_pair) as (client, server):
        messages = collect(server)
        await asyncio.gather(*(client.send_am(1, data, header=head) for head, data in expected))
        assert [await messages.get() for _ in expected] == expected
        await round_trip(client, server)
        assert messages.empty()


async def test_a_slow_handler_pushes_back_on_its_sender_alone(make_pair, make_worker):
    client, server = await make_pair(recv_budget=TIGHT_BUDGET)
    gate, handled, sent = asyncio.Event(), [], []

    async def handler(message):
        handled.append(message.header[0])
        await gate.wait()

    async def send():
        for number in range(200):
            await client.send_am(1, bytes(2000), header=bytes([number]))
            sent.append(number)

    server.worker.set_am_handler(1, handler)
    sending = await started(send())
    await until(lambda: client.stats().deferred_sends > 1)
    other, messages = await make_worker().connect(*server.local_address), collect(server, 2)
    for _ in range(200):
        await other.send_am(2)
        await messages.get()
    assert handled == [0]
    assert len(sent) <= TIGHT_BUDGET // 2000
    gate.set()
    await sending
    await until(lambda: handled == list(range(200)))


async def test_cancelled_fetches_lose_nothing(pair):
    client, server = pair
    fetched = asyncio.Queue()

    async def handler(message):
        await fetched.put(await impatiently(message.fetch))

    server.worker.set_am_handler(1, handler)
    await client.send_am(1, payload(LARGE))
    assert await fetched.get() == payload(LARGE)


async def test_a_send_cancelled_before_its_handler_runs_none(pair):
    client, server = pair
    assert await cancel(await started(client.send_am(1, bytes(LARGE))))
    await client.send_am(1, b"next")
    await client.flush()
    assert await collect(server).get() == (b"", b"next")


async def begin_fetching(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    messages = collect(server)
    sending = await started(client.send_am(1, bytes(LARGE)))
    await cut_after(relay, LARGE // 10)
    relay.drop_if = None
    return client, sending, messages


async def test_a_send_cancelled_half_way_fails_the_fetch(make_relayed_pair):
    client, sending, messages = await begin_fetching(make_relayed_pair)
    assert await cancel(sending)
    assert isinstance(await messages.get(), aioucx.WithdrawnError)
    await client.send_am(1, b"next")
    assert await messages.get() == (b"", b"next")


async def test_a_reset_fails_the_fetch_and_discards_what_waits_behind_it(make_relayed_pair):
    client, sending, messages = await begin_fetching(make_relayed_pair)
    await client.send_am(1, b"old")
    await client.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await sending
    assert isinstance(await messages.get(), aioucx.EndpointResetError)
    await client.send_am(1, payload(LARGE))
    assert await messages.get() == (b"", payload(LARGE))


async def test_what_was_sent_before_a_close_is_handled(make_worker):
    worker, handled = make_worker(), []

    async def handler(message):
        await asyncio.sleep(0)
        handled.append(message.header[0])

    worker.set_am_handler(1, handler)
    async with worker.listen(aioucx.Endpoint.wait_closed):
        async with await make_worker().connect("127.0.0.1", worker.port) as client:
            for number in range(200):
                await client.send_am(1, header=bytes([number]))
        await until(lambda: len(handled) == 200)
    assert handled == list(range(200))


@pytest.mark.parametrize("cancelled", ["what it awaits", "its task"])
async def test_a_cancelled_handler_is_logged_and_the_next_runs(pair, caplog, cancelled):
    async def hang(message):
        future = asyncio.Future()
        targets.put_nowait(asyncio.current_task() if cancelled == "its task" else future)
        await future

    (client, server), targets, done = pair, asyncio.Queue(), asyncio.Event()
    server.worker.set_am_handler(1, hang)
    server.worker.set_am_handler(2, lambda message: done.set())
    await client.send_am(1)
    await client.send_am(2)
    await client.flush()
    (await targets.get()).cancel()
    await until(done.is_set)
    assert len(caplog.records) == 1 and "CancelledError" in caplog.text


@pytest.mark.parametrize("waits", [False, True])
async def test_each_handler_gets_a_fresh_copy_of_the_workers_context(make_pair, waits):
    def note(message):
        seen.append(name.get())
        name.set("a handler's")

    async def note_around_a_wait(message):
        note(message)
        await asyncio.sleep(0)
        kept.append(name.get())

    name, seen, kept = contextvars.ContextVar("name"), [], []
    name.set("the worker's")
    client, server = await make_pair()
    name.set("a later one")
    server.worker.set_am_handler(1, note_around_a_wait if waits else note)
    for _ in range(3):
        await client.send_am(1)
    await until(lambda: len(kept if waits else seen) == 3)
    assert seen == ["the worker's"] * 3
    assert kept == ["a handler's"] * 3 * waits


@pytest.mark.parametrize("size", [5000, 300_000, LARGE])
async def test_max_message_size_refuses_eager_data_as_it_does_a_rendezvous(make_pair, size):
    client, server = await make_pair(max_message_size=1000)
    fetched = collect(server)
    for each in size, 1000:
        await client.send_am(1, payload(each), header=b"h" * 2000)
    error = await fetched.get()
    assert isinstance(error, aioucx.TruncatedError)
    assert (error.size, error.limit) == (size, 1000)
    assert await fetched.get() == (b"h" * 2000, payload(1000))
    assert server.stats().unexpected_bytes == 0


async def test_an_active_message_counts_once_by_either_protocol(pair):
    client, server = pair
    fetched = []

    async def handle(message):
        fetched.append(await message.fetch())

    server.worker.set_am_handler(1, handle)
    for size in 10, 5_000_000:
        await client.send_am(1, bytes(size))
    await until(lambda: len(fetched) == 2)
    assert server.stats().messages_received == 2
