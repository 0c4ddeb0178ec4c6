"""Retained events, changes to a subscription, and what bounds a backlog's memory."""

import asyncio
import gc
import random
import signal
import time
import tracemalloc

import pytest

import aioucx
from aioucx import pubsub
from aioucx.pubsub import receiver, wire
from aioucx.pubsub.backlog import Backlog
from tests.aio.waiting import started, until
from tests.services.test_pubsub import take, until_end
from tests.services.ways import each_way

MIB = 2**20


def plain(events):
    return [(event.topic, event.value, event.missed) for event in events]


@each_way
async def test_the_retained_events_come_first_in_order_and_outside_the_backlog(network):
    publisher = await network.publisher(backlog=3)
    for number in *range(500), 7:
        publisher.publish(f"price.{number}", number, retain=True)
    publisher.publish("price.1", "plain")
    publisher.publish("weather", "rain", retain=True)
    publisher.forget("price.2")
    publisher.forget("never published")
    events = await network.subscribe(publisher.port, "price.", "end")
    publisher.publish("end", None)
    order = [number for number in range(500) if number not in (2, 7)] + [7]
    expected = [(f"price.{number}", number, 0) for number in order]
    assert plain(await until_end(events)) == [*expected, ("end", None, 0)]


async def test_a_subscriber_that_keeps_up_gets_every_retained_event(network):
    publisher = await network.publisher()
    events = await network.subscribe(publisher.port)
    for number in range(5):
        publisher.publish("price", number, retain=True)
    assert plain(await take(events, 5)) == [("price", number, 0) for number in range(5)]


@pytest.mark.parametrize("lost_at", ["publisher", "subscriber"])
async def test_a_retained_event_is_lost_only_to_a_newer_one_and_counted(network, lost_at):
    publisher = await network.publisher(backlog=2)
    events = await network.subscribe(publisher.port)
    for number, topic in enumerate(["a", "b", "tick", "a", "c", "tick", "tick", "end"]):
        publisher.publish(topic, number, retain=len(topic) == 1)
        if lost_at == "subscriber":
            await until(lambda number=number: events._receiver.messages_read > number)
    expected = [("b", 1, 1), ("a", 3, 1), ("c", 4, 0), ("tick", 6, 1), ("end", 7, 0)]
    assert plain(await until_end(events)) == expected


def test_a_backlog_keeps_its_bounds_its_order_and_each_topics_newest_retained_event():
    rng, backlog, newest, got = random.Random(1), Backlog(5, 2000, wire.retained_topic), {}, []
    for number in range(5000):
        topic = rng.choice([None, None, *"abcdefgh"])
        event = wire.pack_event(topic or "plain", bytes(rng.choice([0, 0, 700])), bool(topic))
        backlog.extend(number, [event], extra=rng.random() < 0.1)
        newest[topic] = number
        assert backlog.size <= 2000
        if rng.random() < 0.05:
            drained = [backlog.pop()[0] for _ in range(len(backlog))]
            assert {n for topic, n in newest.items() if topic} | {number} <= set(drained)
            assert backlog.size == backlog.spared_size == 0
            got, newest = got + drained, {}
    assert got == sorted(got)
    assert len(got) + len(backlog) + backlog.lost == 5000


async def test_the_retained_events_come_again_after_a_reconnect(network):
    first = await network.publisher()
    events = await network.subscribe(first.port, "a")
    first.publish("a", 1, retain=True)
    await first.shutdown()
    adding = await started(events.add("b"))
    second = await network.publisher(first.port)
    for topic in "abc":
        second.publish(topic, 2, retain=True)
    await adding
    assert plain(await take(events, 3)) == [("a", 1, 0), ("a", 2, None), ("b", 2, 0)]


@each_way
async def test_a_live_subscription_can_gain_and_lose_prefixes(network):
    publisher = await network.publisher()
    for topic in "tick.eur", "tick.usd":
        publisher.publish(topic, "old", retain=True)
    events = await network.subscribe(publisher.port, "tick.eur", "news", "end")
    await asyncio.gather(events.add("tick."), events.add("tick."), events.add("more"))
    for topic in "news", "tick.usd":
        publisher.publish(topic, "new")
    await events.remove("news")
    for topic in "news", "more", "end":
        publisher.publish(topic, "last")
    assert plain(await until_end(events)) == [
        ("tick.eur", "old", 0),
        ("tick.usd", "old", 0),
        ("tick.usd", "new", 0),
        ("more", "last", 0),
        ("end", "last", 0),
    ]
    assert publisher.stats().subscribers[0].prefixes == ("tick.eur", "end", "tick.", "more")
    with pytest.raises(ValueError, match="'news' is not among"):
        await events.remove("news")
    with pytest.raises(TypeError, match="must be a str"):
        await events.add(b"tick")
    await events.close()
    with pytest.raises(aioucx.EndpointClosedError):
        await events.add("late")


async def test_retaining_past_the_budget_raises_and_changes_nothing(network):
    publisher = await network.publisher(config=aioucx.Config(recv_budget="1m"))
    for _ in range(3):
        publisher.publish("a", bytes(600_000), retain=True)
    with pytest.raises(ValueError, match="recv_budget"):
        publisher.publish("b", bytes(600_000), retain=True)
    assert (publisher.stats().published, publisher.stats().retained) == (3, 1)
    publisher.forget("a")
    publisher.publish("b", bytes(600_000), retain=True)
    assert (await anext(await network.subscribe(publisher.port))).topic == "b"


async def test_a_subscriber_with_a_small_budget_gets_every_retained_event(network):
    publisher = await network.publisher()
    for number in range(100):
        publisher.publish(f"blob.{number}", bytes(50_000), retain=True)
    events = await network.subscribe(publisher.port, "blob.", recv_budget="256k")
    backlog = events._receiver.backlog
    await until(lambda: backlog.spares_too_much)
    await publisher.worker.endpoints[0].drain()
    assert backlog.size + backlog.spared_size < 600_000
    await events.add("other")
    assert [(each.topic, each.missed) for each in await take(events, 100)] == [
        (f"blob.{number}", 0) for number in range(100)
    ]


@pytest.mark.parametrize("bounded", ["publisher", "subscriber"])
async def test_a_backlog_is_bounded_in_bytes(network, bounded):
    budgets = {"publisher": "64m", "subscriber": "64m", bounded: "1m"}
    publisher = await network.publisher(config=aioucx.Config(recv_budget=budgets["publisher"]))
    events = await network.subscribe(publisher.port, recv_budget=budgets["subscriber"])
    for _ in range(30):
        publisher.publish("blob", bytes(300_000))
    await publisher.shutdown()
    await until(lambda: events._receiver._endpoint is None)
    assert [event.missed for event in await take(events, 3)] == [27, 0, 0]


async def test_subscribers_share_one_copy_of_a_large_event(network):
    publisher, value = await network.publisher(), bytes(MIB)
    for _ in range(20):
        endpoint = await network.raw(publisher.port)
        await endpoint.send_obj([[""], 2**30], wire.SUBSCRIBE)
        await endpoint.recv()
    tracemalloc.start()
    try:
        publisher.publish("blob", value)
        await until(lambda: not any(each.queued for each in publisher.stats().subscribers))
        only_ours = [
            tracemalloc.Filter(True, f"*/aioucx/{each}*") for each in ("pubsub", "wire/frames")
        ]
        held = tracemalloc.take_snapshot().filter_traces(only_ours).traces
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in held) < 1.5 * MIB
    await publisher.shutdown(0)


async def test_numbers_that_go_back_never_give_a_negative_count(network, make_worker, caplog):
    async def serve(endpoint):
        await endpoint.recv()
        await endpoint.send_obj(10, wire.SUBSCRIBED)
        for number in 5, 2:
            await endpoint.send(wire.pack_event("a", number, False), wire.EVENT | number)
        async for _ in endpoint:
            pass

    events = await network.subscribe(make_worker().listen(serve).port)
    assert plain(await take(events, 2)) == [("a", 5, 5), ("a", 5, None)]
    assert "went back" in caplog.text


@pytest.mark.parametrize(("size", "count"), [(10, 50), (5 * MIB, 3)])
async def test_with_a_progress_thread_events_leave_while_the_loop_computes(network, size, count):
    publisher = await network.publisher(backlog=20, config=aioucx.Config(progress="thread"))
    with await asyncio.to_thread(pubsub.sync.subscribe, "127.0.0.1", publisher.port) as events:
        for first in range(0, count, 3):  # never back in the loop
            for number in range(first, first + 3):
                publisher.publish("step", [number, bytes(size)])
            assert [events.recv(timeout=20).value[0] for _ in range(3)] == [
                *range(first, first + 3)
            ]
            time.sleep(0.005)


async def test_a_subscriber_moves_to_the_successor_of_a_host_that_vanished(
    network, names, monkeypatch
):
    monkeypatch.setattr(receiver, "SUSPECT_AFTER", 0.1)
    process, port = await network.spawn("publisher")
    successor = await network.publisher(port, "127.0.0.2")
    successor.publish("pid", "successor", retain=True)
    names["news.test"] = ["127.0.0.1"]
    config = aioucx.Config(keepalive=0.1)
    async with await pubsub.subscribe("news.test", port, config=config) as events:
        process.send_signal(signal.SIGSTOP)
        names["news.test"] = ["127.0.0.2"]
        while (event := await anext(events)).value == process.pid:
            pass
        assert event == pubsub.Event("pid", "successor", None)


async def test_a_subscription_that_is_dropped_disconnects_with_a_warning(network):
    publisher = await network.publisher()
    events = await pubsub.subscribe("127.0.0.1", publisher.port)
    with pytest.warns(ResourceWarning, match="unclosed <Subscription"):
        del events
        gc.collect()
    await until(lambda: not publisher.stats().subscribers)
