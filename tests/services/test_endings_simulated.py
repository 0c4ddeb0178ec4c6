"""The services' endings at every moment: nothing is left open, lost or logged."""

import asyncio

import pytest

import aioucx
from aioucx import pubsub, rpc
from aioucx.rpc import wire
from aioucx.services import dialing
from aioucx.testing import simulate

HOST, PORT = "10.0.0.1", 9000
MOMENTS = [step / 2000 for step in range(14)]  # seconds, over a handshake and a greeting


async def serve_calls(net):
    with net.host(HOST):
        return await rpc.serve({"twice": lambda n: 2 * n}, HOST, PORT)


async def serve_events(net):
    with net.host(HOST):
        publisher = await pubsub.serve(HOST, PORT)
    publisher.publish("answer", 42, retain=True)
    return publisher


async def call():
    async with rpc.Client(HOST, PORT) as client:
        return await client.call("twice", 21)


async def read():
    async with await pubsub.subscribe(HOST, PORT) as events:
        return (await anext(events)).value


each_service = pytest.mark.parametrize(
    ("serve", "use"), [(serve_calls, call), (serve_events, read)], ids=["rpc", "pubsub"]
)


@each_service
def test_a_restart_while_a_client_connects_fails_nothing_and_logs_nothing(serve, use, caplog):
    async def program(net):
        server = await serve(net)
        using = asyncio.create_task(use())
        await asyncio.sleep(moment)
        await server.shutdown()
        async with await serve(net):
            assert await using == 42
        assert asyncio.all_tasks() == {asyncio.current_task()}

    for moment in MOMENTS:
        simulate(program, delay="1ms")
        assert not caplog.text, moment


@each_service
def test_a_client_that_gives_up_at_any_moment_leaves_nothing_and_loses_nothing(serve, use, caplog):
    async def program(net):
        async with await serve(net) as server:
            using = asyncio.create_task(use())
            await asyncio.sleep(moment)
            using.cancel()
            await asyncio.wait([using])
            await asyncio.sleep(1)
            assert not server.worker.endpoints
            assert asyncio.all_tasks() == {asyncio.current_task()}

    for moment in MOMENTS:
        simulate(program, delay="1ms")
        assert "may be lost" not in caplog.text, moment


def test_a_publisher_that_stops_while_a_subscriber_reports_its_lag_logs_nothing(caplog):
    async def program(net):
        publisher = await serve_events(net)
        async with await pubsub.subscribe(HOST, PORT) as events:
            await anext(events)
            await asyncio.sleep(0.096 + moment)
            await publisher.shutdown()
            await asyncio.sleep(0.05)

    for moment in MOMENTS:
        simulate(program, delay="1ms")
        assert not caplog.text, moment


@pytest.mark.parametrize("make", [rpc.sync.Client, pubsub.sync.serve, pubsub.sync.subscribe])
def test_the_blocking_forms_refuse_to_run_in_a_simulation(make):
    async def program(net):
        with pytest.raises(aioucx.UnsupportedError, match="in a simulation"):
            make(HOST, PORT)

    simulate(program)


def test_a_client_that_closes_as_its_stream_begins_is_no_failure_of_the_method(caplog):
    async def rows():
        started.append(None)
        yield "row"

    async def program(net):
        with net.host(HOST):
            server = await rpc.serve({"rows": rows}, HOST, PORT)
        async with server, await aioucx.connect(HOST, PORT) as client:
            await dialing.greet(client, wire.HELLO, None, wire.WELCOME, wire.NAME)
            await client.send_obj(["rows", [], {}], wire.OPEN | 1)
            await client.close()

    started = []
    simulate(program, delay="1ms")
    assert started
    assert not caplog.text
