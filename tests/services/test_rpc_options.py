"""Time limits, metadata, and how far a stream runs ahead."""

import asyncio
import itertools
import signal
import time

import pytest

from aioucx import rpc
from tests.aio.waiting import started, until
from tests.services.test_rpc import Gate, add
from tests.services.ways import each_way


def context():
    call = rpc.context()
    return call.method, call.metadata, call.time_left


@each_way
async def test_options_travel_with_the_calls_of_their_view_alone(network):
    client = await network.served({"context": context})
    groups = ["staff"]
    view = client.options(metadata={"user": "ann", "groups": groups}).options(timeout="1 min")
    groups.clear()
    method, metadata, time_left = await view.options(metadata={"user": "bo"}).call("context")
    assert (method, metadata) == ("context", {"user": "bo", "groups": ["staff"]})
    assert 30 < time_left <= 60
    assert (await view.options(timeout="inf").call("context"))[2] is None
    assert await client.call("context") == ["context", {}, None]


async def test_bad_options_are_refused_at_once():
    client = rpc.Client("127.0.0.1", 9)
    for options, error, cause in [
        ({"metadata": [("a", 1)]}, TypeError, "must be a dict"),
        ({"metadata": {1: "a"}}, TypeError, "keys of metadata"),
        ({"metadata": {"a": object()}}, TypeError, "metadata cannot be encoded"),
        ({"metadata": {"a": bytes(9000)}}, ValueError, "may have 8192 bytes"),
        ({"metadata": {"a": "x" * 8190}}, ValueError, "may have 8192 bytes"),
        ({"timeout": "soon"}, ValueError, "timeout='soon'"),
        ({"read_ahead": 0}, ValueError, "read_ahead=0"),
    ]:
        with pytest.raises(error, match=cause):
            client.options(**options)


async def test_a_call_that_runs_out_of_time_raises_and_is_cancelled(network, caplog, each_loop):
    gate = Gate()
    client = await network.served({"gate": gate, "add": add})
    await client.call("add", 1)
    with pytest.raises(TimeoutError):
        await client.options(timeout=0.1).call("gate", 1)
    for overdue in 0, -1.5:
        with pytest.raises(TimeoutError, match="'gate' timed out"):
            await client.options(timeout=overdue).call("gate", 2)
    await until(lambda: gate.cancelled == gate.entered)
    assert 2 not in gate.entered
    assert not caplog.records


async def test_the_time_covers_the_wait_for_a_server(network):
    server = await network.server({})
    await server.shutdown()
    with pytest.raises(TimeoutError):
        await (await network.client(server.port)).options(timeout=0.05).call("add")


async def test_the_time_covers_a_whole_stream(network):
    async def ticks():
        while True:
            yield await asyncio.sleep(0.005)

    stream = (await network.served({"ticks": ticks})).options(timeout=0.1).stream("ticks")
    with pytest.raises(TimeoutError):
        async for _ in stream:
            pass
    with pytest.raises(TimeoutError):
        await anext(stream)


async def test_a_methods_calls_have_its_time_while_it_runs_and_not_its_metadata(network):
    backend, go, later = await network.served({"context": context}), asyncio.Event(), []

    async def afterwards():
        await go.wait()
        return await backend.call("context")

    async def relay():
        later.append(asyncio.create_task(afterwards()))
        return [await backend.options(timeout=each).call("context") for each in (None, 900, 20)]

    view = (await network.served({"relay": relay})).options(timeout=60, metadata={"user": "ann"})
    plain, longer, shorter = await view.call("relay")
    assert plain[1] == {}
    assert 30 < longer[2] <= plain[2] <= 60 and shorter[2] <= 20
    go.set()
    assert await later[0] == ["context", {}, None]


async def test_a_time_out_in_a_chain_reaches_the_first_caller_and_no_log(network, caplog):
    gate = Gate()
    backend = await network.served({"gate": gate})
    client = await network.served({"relay": lambda: backend.call("gate", 1)})
    for _ in range(3):
        with pytest.raises(TimeoutError):
            await client.options(timeout=0.05).call("relay")
    await until(lambda: gate.cancelled == gate.entered)
    assert not caplog.records


async def test_a_methods_own_time_out_is_a_remote_error(network):
    client = await network.served({"wait": lambda: asyncio.wait_for(asyncio.Future(), 0)})
    with pytest.raises(rpc.RemoteError, match="TimeoutError"):
        await client.options(timeout=60).call("wait")


@pytest.mark.parametrize("limit", ["options", "asyncio.timeout"])
@pytest.mark.parametrize("client_count", [1, 10])
async def test_a_call_whose_caller_has_given_up_does_not_start(network, limit, client_count):
    _, port = await network.spawn("replica")
    clients = [await network.client(port) for _ in range(client_count)]
    for client in clients:
        await client.call("numbers")

    async def block(number, client):
        if limit == "options":
            return await client.options(timeout=0.4).call("block", number, 0.1)
        async with asyncio.timeout(0.4):
            await client.call("block", number, 0.1)

    began = time.monotonic()
    calls = map(block, range(30), itertools.cycle(clients))
    await asyncio.gather(*calls, return_exceptions=True)
    given_up_after = time.monotonic() - began  # 0.4 s, unless the machine is busy
    assert len(await clients[0].call("numbers")) <= given_up_after / 0.1 + 2


async def test_a_call_that_was_cancelled_while_its_server_was_frozen_does_not_start(network):
    process, port = await network.spawn("replica")
    client = await network.client(port)
    await client.call("numbers")
    process.send_signal(signal.SIGSTOP)
    calls = [await started(client.options(timeout=0.1).call("note", n)) for n in range(5)]
    await asyncio.gather(*calls, return_exceptions=True)
    await asyncio.sleep(0.05)  # for the cancellations to leave
    process.send_signal(signal.SIGCONT)
    assert await client.call("numbers") == []


async def test_calls_start_in_their_order_on_a_loop_whose_every_turn_is_long(network):
    order = []

    async def hog():
        while True:
            time.sleep(0.012)
            await asyncio.sleep(0)

    client = await network.served({"note": order.append})
    await client.call("note", 0)
    hogging = await started(hog())
    await asyncio.gather(*(client.call("note", n) for n in range(1, 50)))
    hogging.cancel()
    assert order == [*range(50)]


@each_way
@pytest.mark.parametrize("read_ahead", [1, 2, 5])
async def test_a_stream_runs_no_further_ahead_than_it_is_told(network, read_ahead):
    made = []

    async def jobs():
        for number in range(20):
            made.append(number)
            yield number

    client = await network.served({"jobs": jobs, "made": made.__len__})
    taken = []
    async for job in client.options(read_ahead=read_ahead).stream("jobs"):
        if not taken:
            await until(lambda: len(made) >= read_ahead)
        assert await client.call("made") <= len(taken) + read_ahead
        taken.append(job)
    assert taken == [*range(20)]
