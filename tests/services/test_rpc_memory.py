"""What a server holds for calls stays within its budget, and that stops nobody for good."""

import asyncio
import sys

import pytest

import aioucx
from aioucx.rpc import admission, wire
from tests.aio.waiting import cancel, started, until
from tests.services.test_rpc import Gate, add
from tests.services.test_rpc_errors import greeted, request
from tests.services.ways import each_way

MIB = 2**20
FRUGAL = aioucx.Config(recv_budget="1m")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("method", "size", "reply_size"),
    [
        ("hold", MIB, 0),
        pytest.param("hold", MIB, MIB, marks=pytest.mark.slow),
        pytest.param("make", 0, MIB, marks=pytest.mark.slow),
        pytest.param("make", 5000, MIB, marks=pytest.mark.slow),
    ],
)
async def test_a_flood_of_large_calls_costs_the_server_little(
    network, monkeypatch, method, size, reply_size
):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")  # or holes in glibc's heap count too
    _, port = await network.spawn("frugal_server")
    clients = [await network.client(port) for _ in range(8)]
    before, data = await clients[0].call("peak"), bytes(size)

    async def call(client):
        assert len(await client.call(method, data, reply_size)) == reply_size

    await asyncio.gather(*map(call, (100 if reply_size else 30) * clients))
    assert await clients[0].call("peak") - before < 64 * MIB


@each_way
@pytest.mark.parametrize("size", [50_000, 300_000])
async def test_calls_past_the_budget_wait_unread_and_small_ones_pass(network, size):
    gate = Gate()
    server = await network.server({"gate": lambda n, _: gate(n), "add": add}, config=FRUGAL)
    client, fitting = await network.client(server.port), MIB // size + 1
    await client.call("add", 0)  # or a late call could overtake those that wait for the connection
    calls = [await started(client.call("gate", n, bytes(size))) for n in range(30)]
    await until(lambda: server.stats().running == 30 and len(gate.entered) == fitting)
    assert await client.call("add", 1) == 1
    assert MIB <= server.stats().held_bytes < MIB + 2 * size
    assert "waiting for room in recv_budget" in server.inspect().calls[-1].state
    assert await cancel(calls.pop())
    await until(lambda: server.stats().running == 29)
    gate.opened.set()
    assert await asyncio.gather(*calls) == sorted(gate.entered) == [*range(29)]
    assert server.stats().held_bytes == 0


async def test_each_client_may_have_one_call_running(network):
    gate = Gate()
    server = await network.server({"gate": lambda _: gate(None), "len": len}, config=FRUGAL)
    hog, other = await network.client(server.port), await network.client(server.port)
    calls = asyncio.gather(*(hog.call("gate", bytes(2 * MIB)) for _ in range(2)))
    await until(lambda: gate.entered)
    assert await asyncio.gather(*(other.call("len", bytes(MIB)) for _ in range(3))) == [MIB] * 3
    assert len(gate.entered) == 1
    gate.opened.set()
    await calls


async def test_calls_that_wait_for_each_other_all_start_with_a_warning(
    network, monkeypatch, caplog
):
    monkeypatch.setattr(admission, "STUCK_TIME", 0.05)
    barrier = asyncio.Barrier(4)
    client = await network.served({"meet": lambda _: barrier.wait()}, config=FRUGAL)
    places = await asyncio.gather(*(client.call("meet", bytes(MIB)) for _ in range(4)))
    assert sorted(places) == [0, 1, 2, 3]
    assert caplog.text.count("beyond recv_budget") == 3


async def test_a_client_that_takes_no_replies_holds_up_only_its_own_calls(network):
    made = []

    def make(size, _=None):
        made.append(size)
        return bytes(size)

    server = await network.server({"make": make}, config=FRUGAL)
    deaf, other = await greeted(network, server), await network.client(server.port)
    for number in range(20):
        await deaf.send(request("make", [5 * MIB, bytes(55_000)], {}), wire.CALL | number)
    await until(lambda: server.stats().running == 19 and made)
    calls = (other.call("make", 100_000, bytes(100_000)) for _ in range(30))
    assert await asyncio.gather(*calls) == [bytes(100_000)] * 30
    assert made.count(5 * MIB) == 1
    deaf.abort()
    await until(lambda: not (server.stats().held_bytes or server.stats().running))
