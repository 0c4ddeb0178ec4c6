"""Clients of several servers, and of names that move."""

import asyncio
import gc
import itertools
import signal
import time
from collections import Counter

import pytest

import aioucx
from aioucx import rpc
from aioucx.rpc import names as lookups
from aioucx.rpc import replica
from tests import certificates
from tests.aio.waiting import cancel, started, until
from tests.services.test_rpc import Gate

HOST = "127.0.0.1"


def own_host():
    return rpc.caller().local_address[0]


async def replicas(network, methods, count=3, **options):
    servers = [await network.server(methods, **options) for _ in range(count)]
    client = await network.client_of([(HOST, server.port) for server in servers])
    async with asyncio.timeout(20):
        while client.stats().connections < count:
            with pytest.raises(rpc.UnknownMethodError):
                await client.call("")
    return servers, client


def running(servers):
    return [server.stats().running for server in servers]


async def answer_from(client, wanted):
    async with asyncio.timeout(20):
        while await client.call("host") != wanted:
            await asyncio.sleep(0.01)


async def test_a_burst_after_a_pause_is_spread_evenly(network, monkeypatch):
    monkeypatch.setattr("aioucx.rpc.pool._ANSWER_TIME", 20)  # for a busy machine
    gate = Gate()
    servers, client = await replicas(network, {"gate": gate})
    await asyncio.sleep(0.15)
    calls = asyncio.gather(*(client.call("gate", n) for n in range(30)))
    await until(lambda: len(gate.entered) == 30)
    assert running(servers) == [10, 10, 10]
    gate.opened.set()
    await calls


async def test_calls_avoid_a_replica_that_is_busy_even_with_a_cancelled_call(network, monkeypatch):
    monkeypatch.setattr("aioucx.rpc.pool._ANSWER_TIME", 20)
    tidy, busy = Gate(), []

    def port():
        return rpc.caller().local_address[1]

    async def slow_to_stop():
        busy.append(port())
        try:
            await asyncio.Future()
        finally:
            await tidy(None)

    servers, client = await replicas(network, {"slow": slow_to_stop, "port": port})
    call = await started(client.call("slow"))
    await until(lambda: busy)
    await cancel(call)
    assert {await client.call("port") for _ in range(30)} == {s.port for s in servers} - {*busy}
    tidy.opened.set()


async def test_a_call_that_has_not_left_outlasts_a_replica(network):
    gate = Gate()
    servers, client = await replicas(network, {"gate": gate}, 2, max_calls=1)
    calls = asyncio.gather(*(client.call("gate", n) for n in range(10)), return_exceptions=True)
    await until(lambda: len(gate.entered) == 2)
    await servers[0].shutdown(0)
    gate.opened.set()
    outcomes = await calls
    assert Counter(map(type, outcomes)) == {aioucx.PeerLostError: 1, int: 9}
    assert sorted(gate.entered) == [*range(10)]


async def test_a_client_fails_only_when_every_replica_does_and_names_each(network):
    gone, other_kind = await network.server({}), await network.publisher()
    live = await network.server({"host": own_host})
    await gone.shutdown()
    addresses = [(HOST, gone.port), (HOST, other_kind.port)]
    assert await (await network.client_of([*addresses, (HOST, live.port)])).call("host") == HOST
    client = await network.client_of(addresses, connect_timeout=0.3)
    with pytest.raises(aioucx.ConnectError, match=f"{gone.port}.*{other_kind.port}"):
        await client.call("host")


async def test_a_call_waits_for_its_servers_name_and_follows_it(network, names):
    first = await network.server({"host": own_host})
    await network.server({"host": own_host}, first.port, "127.0.0.2")
    client = await network.client_of("shop.test", first.port)
    call = await started(client.call("host"))
    await asyncio.sleep(0.05)
    names["shop.test"] = [HOST]
    assert await call == HOST
    await first.shutdown()
    call = await started(client.call("host"))
    await asyncio.sleep(0.05)
    names["shop.test"] = ["127.0.0.2"]
    assert await call == "127.0.0.2"


async def test_every_address_of_a_name_is_a_replica_as_they_come_and_go(
    network, names, monkeypatch
):
    monkeypatch.setattr(lookups, "LOOKUP_INTERVAL", 0.02)
    hosts = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
    first = await network.server({"host": own_host})
    for host in hosts[1:]:
        await network.server({"host": own_host}, first.port, host)
    client = await network.client_of([("shop.test", first.port), ("never.test", 9)])
    call = await started(client.call("host"))
    await until(lambda: "unknown host 'shop.test'" in str(client.inspect()))
    names["shop.test"] = hosts[:2]
    assert await call in hosts[:2]
    for host in hosts[:2]:
        await answer_from(client, host)
    names["shop.test"] = hosts[2:]
    await answer_from(client, hosts[2])
    await until(lambda: client.stats().connections == 1)
    del names["shop.test"]
    while "shop.test" not in str(client.inspect().replicas):
        assert await client.call("host") == hosts[2]
    assert await client.call("host") == hosts[2]


async def test_a_name_that_never_exists_fails_at_connect_timeout(network, names):
    client = await network.client_of([("never.test", 9)], connect_timeout=0.1)
    with pytest.raises(aioucx.ConnectError, match=r"unknown host 'never\.test'"):
        await client.call("host")


async def test_a_replicas_certificate_must_have_the_name_that_was_given(network, names):
    names["shop.test"] = names["other.test"] = [HOST]
    network.server_options = {"ssl": certificates.server_context(certificates.issue("shop.test"))}
    network.client_options = {"ssl": certificates.client_context()}
    server = await network.server({"host": own_host})
    assert await (await network.client_of([(" shop.test", server.port)])).call("host") == HOST
    with pytest.raises(aioucx.TlsRefusedError, match="mismatch"):
        await (await network.client_of([("other.test", server.port)])).call("host")


async def test_a_client_of_one_host_keeps_to_one_of_its_addresses_until_that_fails(network, names):
    names["shop.test"] = ["127.0.0.1", "127.0.0.2"]
    first = await network.server({"host": own_host})
    servers = {
        HOST: first,
        "127.0.0.2": await network.server({"host": own_host}, first.port, "127.0.0.2"),
    }
    client = await network.client_of("shop.test", first.port)
    [chosen] = set(await asyncio.gather(*(client.call("host") for _ in range(50))))
    await servers.pop(chosen).shutdown()
    assert [await client.call("host")] == [*servers]


@pytest.mark.parametrize("as_list", [False, True])
async def test_new_calls_reach_the_successor_of_a_host_that_vanished(network, names, as_list):
    process, port = await network.spawn("replica")
    await network.server({"note": lambda _: "successor"}, port, "127.0.0.2")
    names["shop.test"] = [HOST]
    address = [[("shop.test", port)]] if as_list else ["shop.test", port]
    client = await network.client_of(*address)
    assert await client.call("note", 0) == process.pid
    process.send_signal(signal.SIGSTOP)
    names["shop.test"] = ["127.0.0.2"]
    await asyncio.sleep(0.15)  # until then, its last answer vouches for it
    assert await client.options(timeout=5).call("note", 1) == "successor"
    process.send_signal(signal.SIGCONT)


async def test_a_server_that_is_only_busy_fails_no_call(network, monkeypatch, caplog):
    monkeypatch.setattr(replica, "SUSPECT_AFTER", 0.05)
    _, port = await network.spawn("replica")
    client = await network.client(port)
    await client.call("note", 0)
    client._caller.pool._connect_timeout = 0.05
    blocking = await started(client.call("block", 1, 0.7))
    await asyncio.sleep(0.15)
    await client.call("note", 2)
    await blocking
    assert await client.call("numbers") == [0, 1, 2]
    assert not caplog.records


async def test_new_calls_avoid_a_frozen_replica_and_return_to_it(network):
    spawned = [await network.spawn("replica") for _ in range(2)]
    client = await network.client_of([(HOST, port) for _, port in spawned])
    frozen, other = (process for process, _ in spawned)

    async def answer_of(process):
        while await client.call("note", 0) != process.pid:
            pass

    await answer_of(frozen)
    await answer_of(other)
    frozen.send_signal(signal.SIGSTOP)
    began, calls = time.monotonic(), []
    while time.monotonic() < began + 0.3:
        calls.append(await started(client.call("note", 0)))
        await asyncio.sleep(0.005)
    view = client.options(timeout=20)
    assert set(await asyncio.gather(*(view.call("note", 0) for _ in range(300)))) == {other.pid}
    frozen.send_signal(signal.SIGCONT)
    await asyncio.gather(*calls)
    await answer_of(frozen)


@pytest.mark.parametrize("ports", ["separate"])
async def test_a_rolling_restart_fails_no_call_and_runs_none_twice(network, ports):
    spawned = await asyncio.gather(*(network.spawn("replica") for _ in range(3)))
    clients = [await network.client_of([(HOST, port) for _, port in spawned]) for _ in range(2)]
    numbers, answers, ran, stopping = itertools.count(), {}, [], False

    async def keep_calling(client):
        while not stopping:
            number = next(numbers)
            answers[number] = await client.call("note", number)

    async def serving(process):
        await until(lambda: load.done() or process.pid in answers.values())

    async def stop(process):
        process.terminate()
        ran.extend(map(int, (await process.stdout.read()).split()))
        assert await process.wait() == 0

    load = asyncio.gather(*map(keep_calling, 4 * clients))
    successors = []
    for process, port in spawned:
        await serving(process)
        await stop(process)
        successors.append((await network.spawn("replica", port))[0])
        await serving(successors[-1])
    stopping = True
    await load
    await asyncio.gather(*map(stop, successors))
    assert sorted(ran) == sorted(answers) == [*range(next(numbers))]


async def test_a_client_that_is_dropped_disconnects_with_a_warning(network):
    server = await network.server({"host": own_host})
    view = rpc.Client(HOST, server.port).options(timeout=20)
    await view.call("host")
    with pytest.warns(ResourceWarning, match="unclosed <Client"):
        del view
        gc.collect()
    await until(lambda: not server.stats().connections)


def test_bad_addresses_are_refused_at_once():
    for address, error in [
        ([[]], ValueError),
        ([("a", 9000)], TypeError),
        ([["a:9000"]], TypeError),
        ([[("a", "9000")]], TypeError),
        ([[("a", 9000)], 9000], TypeError),
        ([[("a", 70_000)]], ValueError),
        (["a"], TypeError),
    ]:
        with pytest.raises(error, match="port"):
            rpc.Client(*address)
