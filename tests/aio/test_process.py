"""Whole programs: how they exit, and how they use signals, forks and threads."""

import asyncio
import gc
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import psutil
import pytest
import uvloop

import aioucx
from aioucx.testing import Relay
from tests.aio.messages import LARGE, SMALL, payload, until_lost
from tests.aio.waiting import TIMEOUT

each_runner = pytest.mark.parametrize("loop", ["asyncio", "uvloop"])


async def echo(ep):
    async for message in ep:
        await ep.send(message.data)


@pytest.mark.parametrize(
    ("way", "loop"),
    [("close", "asyncio"), ("raise", "uvloop"), ("drop", "asyncio"), ("keep", "uvloop")],
)
async def test_an_exiting_program_delivers_what_it_sent(make_worker, cleanup, spawn, way, loop):
    listener = make_worker().listen()
    relay = await cleanup.enter_async_context(Relay("127.0.0.1", listener.port, loss="5%"))
    process = await spawn("leaver", relay.port, way, loop)
    out, err = await process.communicate()
    assert (process.returncode, out) == (0, b"")
    ep = await listener.accept()
    if way in ("close", "raise"):
        assert err == b""
        received = [message async for message in ep]
    else:
        assert err.count(b"ResourceWarning: unclosed") == 1
        received = await until_lost(ep, "without closing")
    assert [message.data for message in received] == [bytes([tag]) * 1000 for tag in range(100)]


@each_runner
async def test_ctrl_c_in_mid_transfer_exits_quietly(spawn, loop):
    process = await spawn("interrupted", loop)
    await process.stdout.readline()
    await asyncio.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert await asyncio.wait_for(process.communicate(), TIMEOUT) == (b"sockets left: 0\n", b"")


@each_runner
async def test_a_forked_child_can_neither_use_nor_harm_its_parents_endpoints(spawn, loop):
    out, err = await (await spawn("forker", loop)).communicate()
    refusal = "a forked child cannot use its parent's worker or endpoints"
    assert err == b""
    assert out.decode().splitlines() == ["child's sockets: 0", *[refusal] * 5, "before after"]


@pytest.mark.filterwarnings("error")
def test_two_loops_in_two_threads_exchange_messages_run_after_run():
    async def serve(port):
        async with await aioucx.listen() as listener:
            port.set_result(listener.port)
            await echo(await listener.accept())

    async def ask(port):
        async with await aioucx.connect("127.0.0.1", port.result(TIMEOUT)) as ep:
            for data in payload(SMALL), payload(LARGE):
                await ep.send(data)
                assert (await ep.recv()).data == data

    for run_server, run_client in (asyncio.run, uvloop.run), (uvloop.run, asyncio.run):
        with ThreadPoolExecutor() as threads:
            server = threads.submit(run_server, serve(port := Future()))
            run_client(ask(port))
            server.result()


async def test_another_loop_may_not_use_an_endpoint(pair):
    client, server = pair
    await asyncio.sleep(0.01)
    for call in client.send(b"x"), server.recv(), client.close():
        with pytest.raises(RuntimeError, match="belong to the loop that made them"):
            await asyncio.to_thread(asyncio.run, call)


async def test_a_peer_that_closed_and_exited_while_we_were_blocked_ended_cleanly(make_worker):
    async def say_and_leave():
        async with await aioucx.connect("127.0.0.1", listener.port) as ep:
            await ep.send(b"last words")
            await ep.flush()
            flushed.set_result(None)
            blocked.result(TIMEOUT)

    listener, flushed, blocked = make_worker().listen(), Future(), Future()
    with ThreadPoolExecutor() as threads:
        peer = threads.submit(asyncio.run, say_and_leave())
        await asyncio.wrap_future(flushed)
        blocked.set_result(None)
        peer.result()
    ep = await listener.accept()
    await ep.send(b"this meets a closed port")
    assert [message.data async for message in ep] == [b"last words"]


async def test_a_dropped_endpoint_warns_and_still_delivers(make_worker):
    listener = make_worker().listen()
    ep = await aioucx.connect("127.0.0.1", listener.port)
    for tag in range(3):
        await ep.send(b"", tag)
    with pytest.warns(ResourceWarning, match="unclosed aioucx worker"):
        del ep
        gc.collect()
    received = await until_lost(await listener.accept(), "dropped the endpoint")
    assert [message.tag for message in received] == [0, 1, 2]


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_worker_that_outlives_its_loop_warns_and_frees_its_port(new_loop):
    loop = new_loop()
    listener = loop.run_until_complete(aioucx.listen(echo))
    port = listener.port
    loop.close()
    with pytest.warns(ResourceWarning, match="unclosed aioucx worker"):
        del listener, loop
        gc.collect()
    assert port not in [each.laddr.port for each in psutil.Process().net_connections("udp")]


def test_importing_loads_no_heavy_library():
    code = "import sys, aioucx; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"typer", "rich", "matplotlib", "hypothesis", "numpy", "dask", "distributed"}
    assert not heavy & set(loaded)
