"""Peers that die, restart, block or fall silent."""

import asyncio
import signal
import time

import pytest

import aioucx
from aioucx.testing import Direction, Relay
from tests.aio.messages import LARGE, THRESHOLD, assert_works, transfer
from tests.aio.programs.server import BLOCK
from tests.aio.waiting import started, until
from tests.base.servers import crash

pytestmark = pytest.mark.costly

IGNORED = 2  # a tag that the server never receives


@pytest.fixture
def start_server(spawn):
    async def start():
        process = await spawn("server")
        return process, int(await process.stdout.readline())

    return start


@pytest.mark.usefixtures("each_loop")
async def test_a_killed_peer_fails_only_its_own_operations(start_server, make_worker):
    keepalive = 0.4  # a refusal must repeat a quarter of a second later
    process, port = await start_server()
    worker = make_worker(keepalive=keepalive, **THRESHOLD)
    listener = make_worker().listen()
    other = await worker.connect("127.0.0.1", listener.port)
    doomed = await worker.connect("127.0.0.1", port)
    tasks = [await started(doomed.recv(5)), await started(doomed.send(bytes(LARGE), IGNORED))]
    await transfer(doomed, doomed, b"all is acknowledged, so only a keepalive can tell")
    process.kill()
    await process.wait()
    await asyncio.wait(tasks, timeout=2 * keepalive)
    for task in tasks:
        with pytest.raises(aioucx.PeerLostError, match=f"{port} is gone"):
            task.result()
    assert worker.endpoints == (other,)
    await assert_works(other, await listener.accept())


async def test_a_dead_peers_credit_comes_back(make_worker):
    async def count_admitted():
        worker = make_worker()
        with pytest.raises(aioucx.ConnectError, match="recv_budget"):
            while True:
                await worker.connect("127.0.0.1", server.port)
        count = len(worker.endpoints)
        await worker.close()
        await until(lambda: not server.endpoints)
        return count

    server = make_worker(recv_budget="64k", keepalive="20ms")
    server.listen()
    at_first = await count_admitted()
    doomed = await make_worker().connect("127.0.0.1", server.port)
    for _ in range(50):
        await transfer(doomed, server, bytes(3000))
    crash(doomed.worker)
    await until(lambda: not server.endpoints)
    assert await count_admitted() == at_first


@pytest.mark.usefixtures("each_socket")
async def test_a_restart_is_noticed_where_icmp_is_hidden(make_worker, cleanup):
    old = make_worker()
    relay = await cleanup.enter_async_context(Relay("127.0.0.1", old.listen().port))
    client = await make_worker(keepalive="20ms").connect(relay.host, relay.port)
    relay.partition()
    old.abort()
    listener = make_worker(port=old.port).listen()
    await until(lambda: relay.stats(Direction.TO_SERVER).partitioned)
    relay.heal()
    with pytest.raises(aioucx.PeerLostError, match="restarted"):
        await client.recv()
    assert listener.worker.stats().stale_epoch_drops
    again = await client.worker.connect(relay.host, relay.port)
    await assert_works(again, await listener.accept())


@pytest.mark.parametrize("target", ["same worker", "restarted worker"])
async def test_a_replayed_connection_runs_no_handler(make_worker, cleanup, target):
    handled = []

    async def note(ep):
        handled.append(received := [])
        async for message in ep:
            received.append(message.data)

    async def say(text):
        async with await client.connect(relay.host, relay.port) as ep:
            await ep.send(text)
        await until(lambda: [text] in handled and not server.endpoints)

    server, client = make_worker(), make_worker()
    relay = await cleanup.enter_async_context(Relay("127.0.0.1", server.listen(note).port))
    with relay.record() as recording:
        await say(b"pay once")
    if target == "restarted worker":
        await server.close()
        server = make_worker(port=server.port).listen(note).worker
    relay.replay(*recording, *recording)
    await say(b"marker")
    assert handled == [[b"pay once"], [b"marker"]]
    assert server.stats().stale_epoch_drops


async def test_a_replayed_handshake_leaves_its_live_connection_alone(make_worker, cleanup):
    listener = make_worker().listen()
    relay = await cleanup.enter_async_context(Relay("127.0.0.1", listener.port))
    with relay.record() as recording:
        client = await make_worker().connect(relay.host, relay.port)
        server = await listener.accept()
        await assert_works(client, server)
    relay.replay(*recording)
    await assert_works(client, server)
    assert listener.worker.endpoints == (server,)
    assert server.stats().duplicate_drops


async def test_silence_ends_a_connection_after_peer_timeout(make_relayed_pair):
    *pair, relay = await make_relayed_pair(peer_timeout="300ms")
    relay.partition()
    for ep in pair:
        with pytest.raises(aioucx.PeerTimeoutError, match=r"peer_timeout=0\.3 s"):
            await ep.recv()


async def test_keepalives_hold_an_idle_connection_beyond_peer_timeout(make_relayed_pair):
    client, server, relay = await make_relayed_pair(peer_timeout="300ms")
    await until(lambda: relay.stats().forwarded > 24)
    await assert_works(client, server)


@pytest.mark.usefixtures("each_loop")
async def test_a_loop_that_stood_still_does_not_blame_its_peer(make_pair):
    client, server = await make_pair(peer_timeout="200ms")
    waiting = await started(server.recv())
    time.sleep(0.3)
    await asyncio.sleep(0.01)
    await client.send(b"awake")
    assert (await waiting).data == b"awake"


@pytest.mark.parametrize("seconds", [0.5, pytest.param(60, marks=pytest.mark.slow)])
async def test_a_blocked_peer_survives_and_starves_no_other(start_server, make_worker, seconds):
    _, port = await start_server()
    worker, listener = make_worker(keepalive=seconds / 30), make_worker().listen()
    blocked = await worker.connect("127.0.0.1", port)
    other = await worker.connect("127.0.0.1", listener.port)
    await blocked.send(b"%f" % seconds, BLOCK)
    woken = await started(blocked.recv())
    bulk = await started(blocked.send(bytes(LARGE)))
    await transfer(other, await listener.accept(), bytes(LARGE))
    assert not woken.done()
    await asyncio.gather(woken, bulk)
    assert (await blocked.recv()).data == bytes(LARGE)


async def test_a_stopped_peer_carries_on_when_it_is_continued(start_server, make_worker):
    process, port = await start_server()
    ep = await make_worker(keepalive="10ms").connect("127.0.0.1", port)
    process.send_signal(signal.SIGSTOP)
    echo = await started(transfer(ep, ep, bytes(LARGE)))
    assert not (await asyncio.wait([echo], timeout=0.2))[0]
    process.send_signal(signal.SIGCONT)
    assert await echo == bytes(LARGE)


async def test_a_dead_peers_closed_port_ends_a_wait(make_pair):
    client, server = await make_pair(keepalive="10ms")
    crash(server.worker)
    with pytest.raises(aioucx.PeerLostError, match="port is closed"):
        await client.recv()
