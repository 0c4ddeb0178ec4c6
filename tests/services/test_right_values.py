"""A value travels as it was when it was handed over, and nothing that was cut short looks whole."""

import asyncio
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import aioucx
from aioucx import rpc
from tests.aio.waiting import cancel, started, until
from tests.services.test_rpc import add, count, echo
from tests.test_docs import PROGRAM

each_size = pytest.mark.parametrize("size", [2**14, 2**20])


def values_in(arrays):
    return [np.unique(array).tolist() for array in arrays]


@each_size
async def test_a_result_is_the_array_as_it_was_returned(network, size):
    kept = np.zeros(size, np.uint8)

    async def step():
        return np.add(kept, 1, out=kept)

    client = await network.served({"step": step})
    replies = await asyncio.gather(*(client.call("step") for _ in range(20)))
    assert sorted(values_in(replies)) == [[n] for n in range(1, 21)]


@each_size
async def test_an_item_is_the_array_as_it_was_yielded(network, size):
    kept = np.zeros(size, np.uint8)

    async def steps():
        yield np.add(kept, 1, out=kept)

    client = await network.served({"steps": steps})
    items = await asyncio.gather(*(anext(client.stream("steps")) for _ in range(20)))
    assert sorted(values_in(items)) == [[n] for n in range(1, 21)]


@pytest.mark.parametrize("size", [1, 2**14, 2**20])
async def test_an_argument_is_the_array_as_it_was_passed(network, size):
    async def once(value):
        yield value

    client = await network.served({"echo": echo, "once": once})
    kept, replies = np.zeros(size, np.uint8), []
    for _ in range(3):
        replies += client.call("echo", kept), anext(client.stream("once", value=kept))
        kept += 1
    assert values_in(await asyncio.gather(*replies)) == [[0], [0], [1], [1], [2], [2]]


async def test_an_argument_that_cannot_travel_fails_where_its_call_is_awaited(network):
    client = await network.served({"echo": echo})
    calls = client.call("echo", object()), client.call("echo", 1)
    error, result = await asyncio.gather(*calls, return_exceptions=True)
    assert (type(error), result) == (TypeError, 1)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_calls_and_streams_work_with_eager_tasks(network):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    client = await network.served({"add": add, "count": count})
    assert [item async for item in client.stream("count", 3)] == [0, 1, 2]
    assert await client.call("add", 1, 2) == 3


async def test_a_read_of_a_stream_that_times_out_loses_nothing(network):
    allowed = asyncio.Semaphore(0)

    async def items():
        for number in range(12):
            await allowed.acquire()
            yield number

    stream = (await network.served({"items": items})).stream("items")
    for steps in range(12):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.002)
        read = await started(anext(stream))
        allowed.release()
        for _ in range(steps):
            await asyncio.sleep(0)
        assert (await anext(stream) if await cancel(read) else read.result()) == steps
    assert [item async for item in stream] == []


@pytest.mark.parametrize(
    ("cause", "error"),
    [
        ("method", rpc.RemoteError),
        ("server", aioucx.PeerLostError),
        ("client", aioucx.EndpointClosedError),
        ("aclose", aioucx.EndpointClosedError),
    ],
)
async def test_a_stream_that_was_cut_short_raises_at_every_read(network, cause, error):
    async def items():
        yield 1
        if cause == "method":
            raise KeyError
        await asyncio.Future()

    server = await network.server({"items": items})
    client = await network.client(server.port)
    stream = client.stream("items")
    assert await anext(stream) == 1
    if cause == "server":
        await server.shutdown(0)
    elif cause == "client":
        await client.close()
    elif cause == "aclose":
        await stream.aclose()
    for _ in range(3):
        with pytest.raises(error):
            await anext(stream)


async def test_the_guides_follower_has_only_states_that_were_true_and_ends_with_the_last(network):
    guide = (Path(__file__).parents[2] / "docs/how-to/pubsub.md").read_text()
    [code] = [code for code, _ in PROGRAM.findall(guide) if "follow_stock" in code]
    exec(code, recipe := {"time": time})
    publisher = await network.publisher(backlog=10)
    stock, history, seen = recipe["Stock"](publisher), [{}], []
    server = await network.server({"snapshot": stock.snapshot})
    events, client = await network.subscribe(publisher.port), await network.client(server.port)

    async def follow():
        async for counts in recipe["follow_stock"](events, client):
            seen.append(history.index(counts))

    follower = await started(follow())
    await until(lambda: seen)
    for burst in [3, 40, 1, 25, 7] * 10:
        for number in range(burst):
            stock.change(f"item {number % 7}", 1 + number)
            history.append(dict(stock.counts))
        await asyncio.sleep(0.001)
    await until(lambda: follower.done() or seen[-1] == len(history) - 1)
    assert await cancel(follower)
    assert seen == sorted(seen)
    assert len(set(seen)) < len(history)  # so it did miss some


async def test_an_event_takes_no_more_steps_among_many_topics_than_among_few(network):
    publisher = await network.publisher(backlog=10)  # so that each is full in both runs
    for number in range(20):
        await network.subscribe(publisher.port, f"t{number}.")

    def steps_for_each_event(topic_count):
        topics, steps = [f"t{n % 20}.{n}" for n in range(topic_count)], []
        for topic in topics:
            publisher.publish(topic, 0)
        sys.setprofile(lambda *_: steps.append(None))
        try:
            for topic in topics:
                publisher.publish(topic, 0)
        finally:
            sys.setprofile(None)
        return len(steps) / topic_count

    assert steps_for_each_event(2000) == pytest.approx(steps_for_each_event(10_000), rel=0.05)
