"""Calls and streams between a client and a server that stays."""

import asyncio
import contextlib
import contextvars
import itertools

import numpy as np
import psutil
import pytest

from aioucx import rpc
from aioucx.rpc import windows
from aioucx.testing import Relay
from tests.aio.waiting import cancel, started, until
from tests.services.ways import each_way, each_way_slowly


async def add(a, b=0):
    return a + b


async def echo(value):
    return value


async def count(stop, size=0):
    for number in range(stop):
        yield [number, bytes(size)] if size else number


def connection_of(client):
    [connection] = client._caller.pool.connections
    return connection


class Gate:
    """A method that waits to be let through, and notes what becomes of each call."""

    def __init__(self):
        self.opened = asyncio.Event()
        self.entered, self.cancelled = [], []

    async def __call__(self, value):
        self.entered.append(value)
        try:
            await self.opened.wait()
        except asyncio.CancelledError:
            self.cancelled.append(value)
            raise
        return value


async def test_a_server_shows_its_worker():
    server = await rpc.serve({"add": add}, "127.0.0.1", 0)
    async with server, rpc.Client("127.0.0.1", server.port) as client:
        await client.call("add", 1)
        assert len(server.worker.inspect().endpoints) == 1


@each_way
async def test_a_call_gives_its_result_and_a_stream_its_items(network, each_loop):
    client = await network.served({"add": add, "count": count, "plain": len})
    assert await client.call("add", 1, b=2) == 3
    assert await client.call("plain", "four") == 4
    assert [item async for item in client.stream("count", 3000)] == [*range(3000)]
    assert [item async for item in client.stream("count", 0)] == []


@each_way
@pytest.mark.parametrize("size", [0, 100, 8200, 600_000])
async def test_arrays_of_any_size_travel_both_ways(network, size):
    client = await network.served({"echo": echo})
    array = np.arange(float(size)).reshape(-1, 2)
    for result in await asyncio.gather(*(client.call("echo", {"a": array}) for _ in range(3))):
        np.testing.assert_array_equal(result["a"], array, strict=True)
        assert result["a"].flags.writeable


async def test_values_that_look_like_the_protocols_own_are_plain_values(network):
    values = [None, [], ["KeyError", "text"], b"", [[]]]

    async def each():
        for value in values:
            yield value

    client = await network.served({"echo": echo, "each": each})
    assert [await client.call("echo", value) for value in values] == values
    assert [item async for item in client.stream("each")] == values


@each_way_slowly
async def test_ten_thousand_calls_at_once_each_get_their_own_answer(network):
    running = most = 0

    async def double(number):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(number % 3 / 1000)
        running -= 1
        return 2 * number

    client = await network.served({"double": double})
    answers = await asyncio.gather(*(client.call("double", n) for n in range(10_000)))
    assert answers == [*range(0, 20_000, 2)]
    assert 1 < most <= 128


@each_way
async def test_calls_past_the_bound_wait_and_can_be_cancelled(network):
    gate = Gate()
    client = await network.served({"gate": gate, "add": add}, max_calls=4)
    await client.call("add", 1)  # or they would all wait for the connection, not in line
    calls = [await started(client.call("gate", n)) for n in range(10)]
    await until(lambda: len(gate.entered) == 4)
    assert await cancel(calls[5]) and await cancel(calls[0])
    await until(lambda: len(gate.entered) == 5)
    assert (gate.entered, gate.cancelled) == ([0, 1, 2, 3, 4], [0])
    gate.opened.set()
    kept = [1, 2, 3, 4, 6, 7, 8, 9]
    assert [await calls[n] for n in kept] == kept
    assert 5 not in gate.entered


@pytest.mark.parametrize(("size", "count"), [(5_000_000, 1), (30_000, 200)], ids=["large", "many"])
async def test_a_result_that_waits_arrives_though_its_methods_task_is_cancelled(
    network, size, count
):
    async def report():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        return bytes(size)

    client = await network.served({"report": report})
    calls = [client.call("report") for _ in range(count)]
    assert await asyncio.gather(*calls) == [bytes(size)] * count


async def test_a_cancelled_method_keeps_its_place_until_it_has_ended(network):
    entered, tidy = asyncio.Event(), Gate()

    async def slow_to_stop():
        entered.set()
        try:
            await asyncio.Future()
        finally:
            await tidy("first")

    client = await network.served({"slow": slow_to_stop, "ended": tidy.opened.is_set}, max_calls=1)
    first = await started(client.call("slow"))
    await entered.wait()
    await cancel(first)
    second = await started(client.call("ended"))
    await until(lambda: tidy.entered)
    tidy.opened.set()
    assert await second is True


@each_way
@pytest.mark.parametrize("size", [10, 100_000, 2_000_000])
async def test_cancelling_at_any_step_leaves_nothing_behind(network, size):
    endpoints = []

    async def items(value):
        while True:
            yield value

    async def use(name):
        if name == "echo":
            return await client.call("echo", bytes(size))
        async for _ in client.stream("items", bytes(size)):
            pass

    methods = {"echo": echo, "items": items, "note": lambda: endpoints.append(rpc.caller())}
    client = await network.served(methods, max_calls=2)
    await client.call("note")
    tasks = asyncio.all_tasks()
    for steps, name in itertools.product([0, 1, 2, 3, 4, 6, 9, 14, 20], ["echo", "items"]):
        task = asyncio.create_task(use(name))
        for _ in range(steps):
            await asyncio.sleep(0)
        await cancel(task)
        assert await client.call("echo", steps) == steps
    await until(lambda: asyncio.all_tasks() == tasks)
    await until(lambda: not connection_of(client).load)
    assert endpoints[0].probe() is None and connection_of(client).endpoint.probe() is None


@each_way_slowly
async def test_timed_out_calls_and_stalled_streams_hold_up_no_call_and_cost_little_memory(network):
    process, port = await network.spawn("rpc_server")
    client = await network.client(port)

    def memory():
        return sum(psutil.Process(pid).memory_info().rss for pid in (process.pid, None))

    async def time_out(count):
        timed_out = 0
        for delay in itertools.cycle([0, 0.001, 0.002]):
            try:
                async with asyncio.timeout(delay):
                    await client.call("late")
            except TimeoutError:
                if (timed_out := timed_out + 1) == count:
                    return

    await client.call("late")
    before = memory()
    await asyncio.gather(*(time_out(100) for _ in range(20)))
    async with contextlib.AsyncExitStack() as stalled:
        for _ in range(20):
            await anext(
                await stalled.enter_async_context(contextlib.aclosing(client.stream("endless")))
            )
        for _ in range(20):  # the benchmark's `rpc-stalls` times these
            assert await client.call("pid") == process.pid
        assert memory() - before < 40 * 2**20


@each_way
async def test_a_stalled_stream_stops_at_its_window_and_holds_up_nothing(network):
    made = 0

    async def items():
        nonlocal made
        while True:
            made += 1
            yield bytes(10_000)

    server = await network.server({"items": items, "count": count, "add": add})
    client = await network.client(server.port, recv_budget="64k")
    async with contextlib.aclosing(client.stream("items")) as stalled:
        await anext(stalled)
        full = windows.WINDOW // (10_000 + windows.ITEM_COST) + 1
        await until(lambda: made >= full)
        assert len([item async for item in client.stream("count", 50, 20_000)]) == 50
        assert await client.call("add", 1, 2) == 3
        assert made == full
        for _ in range(2 * full):
            await anext(stalled)


async def test_the_next_large_item_is_made_while_the_last_is_in_use(network):
    made = 0

    async def items():
        nonlocal made
        while True:
            made += 1
            yield bytes(2 * windows.WINDOW)

    client = await network.served({"items": items, "made": lambda: made})
    async with contextlib.aclosing(client.stream("items")) as stream:
        await anext(stream)
        await until(lambda: made == 2)
        assert await client.call("made") == 2


async def test_a_streams_window_grows_with_a_quick_reader_on_a_long_path(network, cleanup):
    size, made, ahead = 20_000, 0, []

    async def items():
        nonlocal made
        for made in range(200):  # noqa: B007
            yield bytes(size)

    far = Relay("127.0.0.1", (await network.server({"items": items})).port, delay="15ms")
    client = await network.client((await cleanup.enter_async_context(far)).port)
    async for _ in client.stream("items"):
        ahead.append(made - len(ahead))
    assert max(ahead) * size > 2 * windows.WINDOW


async def test_leaving_a_stream_early_closes_its_generator(network):
    closed = asyncio.Event()

    async def items():
        try:
            while True:
                yield 1
        finally:
            closed.set()

    client = await network.served({"items": items})
    async for _ in client.stream("items"):
        break
    await until(closed.is_set)


async def test_a_stream_gives_its_items_before_its_error(network):
    async def items():
        yield 1
        raise KeyError("gone")

    stream = (await network.served({"items": items})).stream("items")
    assert await anext(stream) == 1
    with pytest.raises(rpc.RemoteError, match="KeyError: 'gone'"):
        await anext(stream)


async def test_a_small_call_overtakes_large_arguments_and_results(network, cleanup):
    server = await network.server({"len": len, "bytes": bytes, "add": add})
    slow = Relay("127.0.0.1", server.port, bandwidth="1 MB/s")
    client = await network.client((await cleanup.enter_async_context(slow)).port)
    await client.call("add", 0)
    large = [
        await started(client.call(*call)) for call in [("len", bytes(10**7)), ("bytes", 10**7)]
    ]
    assert await client.call("add", 1, 2) == 3
    assert [await cancel(call) for call in large] == [True, True]


async def test_each_call_has_its_callers_endpoint_and_a_context_of_its_own(network):
    variable = contextvars.ContextVar("variable", default="unset")

    async def who():
        seen = variable.get()
        variable.set("set")
        return seen, rpc.caller().uid

    server = await network.server({"who": who})
    one, other = await network.client(server.port), await network.client(server.port)
    first = await one.call("who")
    assert await one.call("who") == first == ["unset", connection_of(one).endpoint.uid]
    assert await other.call("who") != first
    with pytest.raises(RuntimeError, match="inside a method"):
        rpc.caller()
