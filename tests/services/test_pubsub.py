import asyncio
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import aioucx
from aioucx import pubsub
from aioucx.pubsub import wire
from aioucx.services import dialing, messages
from tests import certificates
from tests.aio.waiting import cancel, started, until
from tests.services.ways import each_way, each_way_slowly


async def take(events, count):
    return [await anext(events) for _ in range(count)]


async def until_end(events, pause=0):
    got = []
    async for event in events:
        got.append(event)
        if event.topic == "end":
            return got
        if pause:
            await asyncio.sleep(pause)


@each_way
async def test_a_subscriber_gets_each_matching_event_once_and_in_order(network, each_loop):
    publisher = await network.publisher()
    publisher.publish("tick.eur", "before")
    some = await network.subscribe(publisher.port, "tick.", "tick.e", "end")
    every = await network.subscribe(publisher.port)
    sent = [("tick.eur", 1.08), ("news", bytes(300_000)), ("tick.usd", {1: None}), ("end", [])]
    for topic, value in sent:
        publisher.publish(topic, value)
    events = [pubsub.Event(topic, value, 0) for topic, value in sent]
    assert await until_end(every) == events
    assert await until_end(some) == [events[0], *events[2:]]
    assert all(feed.backlog.next_number in (3, 4) for feed in publisher._feeds)


async def test_an_array_is_published_as_it_was(network):
    publisher = await network.publisher()
    events = await network.subscribe(publisher.port)
    array = np.arange(100_000.0).reshape(4, -1)
    publisher.publish("array", array)
    array += 1
    value = (await anext(events)).value
    np.testing.assert_array_equal(value, array - 1, strict=True)
    assert value.flags.writeable and value.flags.aligned


@each_way_slowly
async def test_a_slow_and_a_frozen_subscriber_hold_up_none_of_nineteen_others(network):
    total = 120
    publisher = await network.publisher(backlog=40)
    frozen, _ = await network.spawn("subscriber", await network.route(publisher.port))
    frozen.send_signal(signal.SIGSTOP)
    slow, *others = [await network.subscribe(publisher.port) for _ in range(20)]
    readers = asyncio.gather(*map(until_end, others))
    for number in range(total):
        publisher.publish("end" if number == total - 1 else "tick", number)
        await asyncio.sleep(0.01)
        if number == 0:
            got = await take(slow, 1)
        elif number % 20 == 0:
            got += await take(slow, 1)
    for events in await readers:
        assert [(event.value, event.missed) for event in events] == [(n, 0) for n in range(total)]
    got += await until_end(slow)
    assert len(got) == total - sum(event.missed for event in got) < total
    frozen.send_signal(signal.SIGCONT)
    count, missed = map(int, (await frozen.stdout.readline()).split())
    assert count == total - missed < total


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_slow_subscriber_is_at_most_twice_the_backlog_behind(network, blocking):
    backlog, newest = 20, -1
    publisher = await network.publisher(backlog=backlog)
    events = await network.subscribe(publisher.port)
    expected = 0
    for _ in range(50):
        for newest in range(newest + 1, newest + 6):  # noqa: B020
            publisher.publish("tick", newest)
        time.sleep(0.002) if blocking else await asyncio.sleep(0.002)
        event = await anext(events)
        assert newest - event.value <= 2 * backlog
        assert event.missed == event.value - expected
        expected = event.value + 1


@pytest.mark.parametrize("progress", ["loop", "thread"])
async def test_a_subscriber_that_computes_between_events_stays_as_near(network, progress):
    backlog, newest, loop = 20, 0, asyncio.get_running_loop()
    publisher = await network.publisher(backlog=backlog)

    async def publish_one_by_one():
        nonlocal newest
        for _ in range(10):
            publisher.publish("tick", newest := newest + 1)
            await asyncio.sleep(0.001)

    async def follow():
        config = aioucx.Config(progress=progress)
        async with await pubsub.subscribe("127.0.0.1", publisher.port, config=config) as events:
            for _ in range(12):
                asyncio.run_coroutine_threadsafe(publish_one_by_one(), loop).result()
                assert newest - (await anext(events)).value <= 2 * backlog

    await asyncio.to_thread(asyncio.run, follow())


async def test_a_burst_past_the_backlog_loses_its_oldest_events(network):
    publisher = await network.publisher(backlog=10)
    events = await network.subscribe(publisher.port)
    for number in range(100):
        publisher.publish("tick", number)
    got = await take(events, 10)
    assert [event.value for event in got] == [*range(90, 100)]
    assert [event.missed for event in got] == [90] + 9 * [0]


@each_way_slowly
async def test_a_subscriber_carries_on_after_its_publisher_is_killed_and_restarted(network):
    process, port = await network.spawn("publisher")
    events = await network.subscribe(port, "pid", keepalive=0.1)
    assert await anext(events) == pubsub.Event("pid", process.pid, 0)
    process.kill()
    await process.wait()
    successor, _ = await network.spawn("publisher", port)
    while (event := await anext(events)).value == process.pid:
        assert event.missed == 0
    assert event == pubsub.Event("pid", successor.pid, None)
    assert (await anext(events)).missed == 0


async def test_what_ends_the_reconnecting_is_raised_and_is_no_quiet_end(network, tmp_path):
    key_file = Path(shutil.copy(certificates.key_file(), tmp_path))
    publisher = await network.publisher(config=aioucx.Config(key_file=key_file))
    events = await network.subscribe(publisher.port, key_file=key_file)
    publisher.publish("last", 1)
    key_file.unlink()
    await publisher.shutdown()
    assert (await anext(events)).topic == "last"
    for _ in range(2):
        with pytest.raises(aioucx.ConfigError, match="key_file"):
            await anext(events)


@each_way
async def test_shutdown_sends_what_is_queued_and_takes_no_more(network):
    publisher = await network.publisher()
    events = await network.subscribe(publisher.port)
    for number in range(1000):
        publisher.publish("tick", [number, bytes(1000)])
    await publisher.shutdown()
    assert [event.value[0] for event in await take(events, 1000)] == [*range(1000)]
    with pytest.raises(aioucx.EndpointClosedError, match="shut down"):
        publisher.publish("tick", 0)


async def test_cancelling_loses_no_event_and_closing_leaves_nothing_behind(network):
    publisher = await network.publisher()
    tasks = asyncio.all_tasks()
    async with await pubsub.subscribe("127.0.0.1", publisher.port) as events:
        for steps in range(8):
            waiting = await started(anext(events))
            publisher.publish("tick", steps)
            for _ in range(steps):
                await asyncio.sleep(0)
            event = await anext(events) if await cancel(waiting) else waiting.result()
            assert event == pubsub.Event("tick", steps, 0)
        waiting = await started(until_end(events))
    assert await waiting is None
    await until(lambda: asyncio.all_tasks() == tasks)
    assert not publisher._feeds


@each_way
async def test_an_event_that_is_too_large_raises_in_its_turn_and_counts_as_missed(network):
    publisher = await network.publisher()
    small = await network.subscribe(publisher.port, max_message_size=1000)
    other = await network.subscribe(publisher.port)
    for size in 600, 600, 2000, 1:
        publisher.publish("blob", bytes(size))
    assert [event.missed for event in await take(small, 2)] == [0, 0]
    with pytest.raises(aioucx.TruncatedError):
        await anext(small)
    assert await anext(small) == pubsub.Event("blob", b"\0", 1)
    assert [len(event.value) for event in await take(other, 4)] == [600, 600, 2000, 1]


async def test_a_malformed_event_costs_no_other(network, make_worker):
    async def serve(endpoint):
        await endpoint.recv()
        await endpoint.send_obj(10, wire.SUBSCRIBED)
        good = wire.pack_event("a", 7, False)
        await endpoint.send_obj(
            [5, b"\x09\0\0", b"\xc1" + good[1:], good], wire.EVENT | wire.BATCH_BIT
        )
        await endpoint.wait_closed()

    events = await network.subscribe(make_worker().listen(serve).port)
    for _ in range(3):
        with pytest.raises(aioucx.DecodeError, match="an event"):
            await anext(events)
    assert await anext(events) == pubsub.Event("a", 7, 3)


@each_way
async def test_a_subscription_past_the_limits_is_refused_with_the_cause(network):
    publisher = await network.publisher()
    events = await network.subscribe(publisher.port)
    for request, cause in [
        ([["a"] * 1025, 100], "1024 prefixes, not 1025"),
        ([["a" * 1025], 100], "1024 characters, not 1025"),
        ([[5], 100], "must be a str"),
        ("all", "not prefixes and a size"),
        (bytes(9 * 2**20), "does not fit"),
    ]:
        endpoint = await network.raw(publisher.port)
        with pytest.raises(messages.ProtocolError, match=cause):
            await dialing.greet(endpoint, wire.SUBSCRIBE, request, wire.SUBSCRIBED, wire.NAME)
    publisher.publish("still", "here")
    assert (await anext(events)).value == "here"


async def test_wrong_arguments_are_refused_at_once_and_cost_no_event(network):
    publisher = await network.publisher()
    events = await network.subscribe(publisher.port)
    with pytest.raises(ValueError, match="1024 prefixes"):
        await network.subscribe(publisher.port, *map(str, range(1025)))
    with pytest.raises(TypeError, match=r"not list: pass several as \*prefixes"):
        await pubsub.subscribe("127.0.0.1", 1, ["a", "b"])
    with pytest.raises(TypeError, match="a prefix must be a str, not bytes"):
        await network.subscribe(publisher.port, b"tick")
    with pytest.raises(aioucx.ConfigError, match="backlog=0"):
        await pubsub.serve(backlog=0)
    for topic, value, error in (
        ([], 1, TypeError),
        ("t" * 1025, 1, ValueError),
        ("t", object(), TypeError),
    ):
        with pytest.raises(error):
            publisher.publish(topic, value)
    with pytest.raises(RuntimeError, match="call_soon_threadsafe"):
        await asyncio.to_thread(publisher.publish, "t", 1)
    publisher.publish("t", 2)
    assert await anext(events) == pubsub.Event("t", 2, 0)
