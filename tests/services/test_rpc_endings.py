"""Servers that start late, stop or die, and clients that close."""

import asyncio

import pytest

import aioucx
from aioucx import rpc
from tests.aio.waiting import cancel, started, until
from tests.services.test_rpc import Gate, add, connection_of, count
from tests.services.ways import each_way, each_way_slowly


@each_way_slowly
async def test_a_client_carries_on_after_its_server_is_killed_and_restarted(network):
    process, port = await network.spawn("rpc_server")
    client = await network.client(port, keepalive=0.1)
    in_flight = await started(client.call("hang"))
    stream = client.stream("endless")
    await anext(stream)
    assert await process.stdout.readline() == b"hanging\n"
    process.kill()
    await process.wait()
    process, _ = await network.spawn("rpc_server", port)
    with pytest.raises(aioucx.PeerLostError, match="may or may not have run"):
        await in_flight
    with pytest.raises(aioucx.PeerLostError):
        async for _ in stream:
            pass
    assert await client.call("pid") == process.pid
    process.kill()
    assert await process.stdout.read() == b""  # `hang` did not run again


async def test_no_call_fails_for_a_restart_that_came_while_the_client_was_idle(network):
    process, port = await network.spawn("rpc_server")
    client = await network.client(port, keepalive=60)
    await client.call("pid")
    connection = connection_of(client)
    process.kill()
    await process.wait()
    await network.server({"add": add}, port)
    await until(lambda: asyncio.get_running_loop().time() > connection.fresh_until)
    assert await client.call("add", 1) == 1


async def test_a_client_waits_for_its_server_until_connect_timeout(network):
    first = await network.server({})
    await first.shutdown()
    client = await network.client(first.port, connect_timeout=0.3)
    with pytest.raises(aioucx.ConnectError, match="connect_timeout"):
        await client.call("add", 1)
    impatient, patient = [await started(client.call("add", 1)) for _ in range(2)]
    assert await cancel(impatient)
    await network.server({"add": add}, first.port)
    assert await patient == 1


@each_way
async def test_shutdown_answers_what_it_took_and_the_rest_goes_to_the_next_server(network, caplog):
    gate = Gate()
    server = await network.server({"gate": gate, "count": count}, max_calls=5)
    client, idle = await network.client(server.port), await network.client(server.port)
    assert [item async for item in idle.stream("count", 1)] == [0]
    stream = client.stream("count", 60, 10_000)
    await anext(stream)
    calls = asyncio.gather(*(client.call("gate", n) for n in range(8)))
    await until(lambda: len(gate.entered) == 5)
    shutdown = await started(server.shutdown())
    await until(lambda: connection_of(client).retired)
    gate.opened.set()
    assert [number async for number, _ in stream] == [*range(1, 60)]
    await shutdown
    await server.serve_forever()
    await network.server({"gate": lambda n: -n}, server.port)
    assert await calls == [0, 1, 2, 3, 4, -5, -6, -7]
    assert await idle.call("gate", 9) == -9
    assert not caplog.records


@each_way
async def test_a_restart_amid_a_flood_of_calls_runs_each_once(network):
    ran, answered = [], []

    async def note(number):
        ran.append(number)
        await asyncio.sleep(0)
        return number

    async def flood(numbers):
        for number in numbers:
            answered.append(await client.call("note", number))

    server = await network.server({"note": note})
    client, numbers = await network.client(server.port), iter(range(1000))
    floods = asyncio.gather(*(flood(numbers) for _ in range(20)))
    await until(lambda: len(ran) > 50)
    await server.shutdown()
    assert len(ran) < 1000
    await network.server({"note": note}, server.port)
    await floods
    assert sorted(ran) == sorted(answered) == [*range(1000)]


async def test_a_method_that_outlasts_the_grace_is_cancelled_with_a_warning(network, caplog):
    gate = Gate()
    server = await network.server({"gate": gate})
    call = await started((await network.client(server.port)).call("gate", 1))
    await until(lambda: gate.entered)
    with pytest.raises(ValueError, match="grace='soon'"):
        await server.shutdown("soon")
    await server.shutdown("20ms")
    assert gate.cancelled == [1]
    assert "outlast the shutdown" in caplog.text
    with pytest.raises(aioucx.PeerLostError):
        await call


async def test_a_method_may_shut_its_own_server_down(network, caplog):
    async def stop():
        await server.shutdown()
        return "stopping"

    server = await network.server({"stop": stop})
    assert await (await network.client(server.port)).call("stop") == "stopping"
    await server.serve_forever()
    assert not caplog.records


async def test_closing_a_client_ends_its_calls_on_both_sides_and_leaves_no_task(network):
    gate = Gate()
    server = await network.server({"gate": gate}, max_calls=1)
    tasks = asyncio.all_tasks()
    async with rpc.Client("127.0.0.1", server.port) as client:
        calls = [await started(client.call("gate", n)) for n in range(2)]
        await until(lambda: gate.entered)
    for call in *calls, client.call("gate", 2):
        with pytest.raises(aioucx.EndpointClosedError, match="closed"):
            await call
    await until(lambda: asyncio.all_tasks() == tasks)
    assert gate.cancelled == gate.entered == [0]


async def test_closing_a_client_ends_its_wait_for_a_server(network):
    server = await network.server({})
    await server.shutdown()
    async with rpc.Client("127.0.0.1", server.port) as client:
        call = await started(client.call("add"))
    with pytest.raises(aioucx.EndpointClosedError):
        await call


async def test_cancelling_serve_forever_frees_the_port(network):
    server = await network.server({})
    await network.raw(server.port)
    assert await cancel(await started(server.serve_forever()))
    await network.server({}, server.port)
