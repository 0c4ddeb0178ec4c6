"""How connections are made, and what happens when loops and programs end."""

import asyncio
import contextlib
import functools
import pickle
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import uvloop

import aioucx.integrations.ucxx as ucxx
from aioucx.integrations.ucxx import exceptions

CLIENT = """
import asyncio, sys
import aioucx.integrations.ucxx as ucxx

async def main():
    global endpoint
    endpoint = await ucxx.create_endpoint("127.0.0.1", int(sys.argv[1]))
    for n in range(200):
        await endpoint.send(bytes([n]) * {size}, tag="numbers")
    {ending}

{runner}(main())
"""


@pytest.mark.parametrize(
    ("ending", "runner"),
    [
        ("pass", "asyncio.run"),
        ("del endpoint", "asyncio.run"),
        ("endpoint.abort()", "asyncio.run"),
        ("pass", "asyncio.new_event_loop().run_until_complete"),
    ],
)
async def test_program_that_just_exits_delivers_its_messages(ending, runner):
    accepted = asyncio.Queue()
    listener = ucxx.create_listener(accepted.put_nowait)
    code = CLIENT.format(size=30_000, ending=ending, runner=runner)
    client = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, str(listener.port), stderr=asyncio.subprocess.PIPE
    )
    endpoint = await accepted.get()
    for n in range(200):
        assert await endpoint.recv_obj("numbers") == bytes([n]) * 30_000
    assert await client.communicate() == (None, b"")


@pytest.mark.parametrize(
    ("mode", "busy_seconds"), [("thread", 0.2), ("blocking", 0), ("blocking", 0.2)]
)
async def test_sends_leave_before_the_program_blocks(mode, busy_seconds, monkeypatch):
    monkeypatch.setenv("UCXPY_PROGRESS_MODE", mode)
    accepted = asyncio.Queue()
    listener = ucxx.create_listener(accepted.put_nowait)
    code = CLIENT.format(size=1, ending="sys.stdin.read()", runner="asyncio.run")
    client = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, str(listener.port), stdin=asyncio.subprocess.PIPE
    )
    try:
        endpoint = await accepted.get()
        async with asyncio.timeout(20):
            for n in range(200):
                assert await endpoint.recv_obj("numbers") == bytes([n])
                time.sleep(0 if n else busy_seconds)  # no ACK, so the next messages find no room
    finally:
        client.stdin.close()
        await client.wait()


@pytest.mark.parametrize("mode", ["thread", "blocking"])
async def test_sends_return_though_the_peer_is_blocked_until_they_have(mode, monkeypatch):
    monkeypatch.setenv("UCXPY_PROGRESS_MODE", mode)
    accepted = asyncio.Queue()
    listener = ucxx.create_listener(accepted.put_nowait)
    ending = "print(flush=True); await endpoint.close()"
    code = CLIENT.format(size=1, ending=ending, runner="asyncio.run")
    arguments = [sys.executable, "-c", code, str(listener.port)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as client:
        endpoint = await accepted.get()
        assert await endpoint.recv_obj("numbers") == bytes([0])
        assert client.stdout.readline() == b"\n"  # blocks this loop
        for n in range(1, 200):
            assert await endpoint.recv_obj("numbers") == bytes([n])
        await asyncio.to_thread(client.wait)


async def test_a_peer_connects_by_address_sends_and_closes_while_our_loop_is_blocked():
    async def visit(address):
        endpoint = await ucxx.create_endpoint_from_worker_address(address)
        await endpoint.send(b"meanwhile", tag=1, force_tag=True)
        await endpoint.close()

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, visit(ucxx.get_worker_address())).result()
    await asyncio.sleep(0.01)  # in which the connection is welcomed, though it has ended
    await ucxx.recv(buffer := bytearray(9), tag=1)
    assert buffer == b"meanwhile"


@pytest.mark.parametrize(
    ("mode", "threads"), [(None, 1), ("thread-polling", 1), ("blocking", 0), ("polling", 0)]
)
def test_only_the_thread_modes_have_a_thread_and_it_ends_with_the_loop(mode, threads):
    def ours():
        return sum(thread.name.startswith("aioucx ") for thread in threading.enumerate())

    async def count():
        with contextlib.closing(ucxx.create_listener(print)):
            await asyncio.sleep(0)
            return ours()

    ucxx.init(progress_mode=mode)
    assert (asyncio.run(count()), ours()) == (threads, 0)


async def echo_once(suffix=b""):
    async def echo(suffix, endpoint):
        await endpoint.send_obj(await endpoint.recv_obj() + suffix)

    listener = ucxx.create_listener(functools.partial(echo, suffix))
    endpoint = await ucxx.create_endpoint("127.0.0.1", listener.port)
    await endpoint.send_obj(b"hello")
    return await endpoint.recv_obj()


def test_each_run_has_its_own_worker_and_leaves_no_socket():
    sockets = len(psutil.Process().net_connections("udp"))
    assert [asyncio.run(echo_once(b"!")), uvloop.run(echo_once())] == [b"hello!", b"hello"]
    assert len(psutil.Process().net_connections("udp")) == sockets


async def test_loops_in_threads_work_side_by_side():
    runs = [asyncio.to_thread(asyncio.run, echo_once(suffix)) for suffix in (b"1", b"2")]
    assert await asyncio.gather(*runs) == [b"hello1", b"hello2"]


async def test_message_outlives_the_endpoint_that_sent_it_to_a_worker_address():
    address = pickle.loads(pickle.dumps(ucxx.get_worker_address()))
    endpoint = await ucxx.create_endpoint_from_worker_address(address)
    await endpoint.send(b"kept", 0, force_tag=True)
    with pytest.raises(TypeError, match="force_tag=True"):
        await endpoint.am_send(b"")
    await endpoint.close()
    await ucxx.recv(buffer := bytearray(4), 0)
    assert buffer == b"kept"


async def test_setting_up_a_connection_matches_no_receive(connect):
    receive = asyncio.create_task(ucxx.recv(buffer := bytearray(8), 0))
    a, _ = await connect()
    await a.send(b"only me!", 0, force_tag=True)
    await receive
    assert buffer == b"only me!"


async def test_bytes_that_are_no_address_are_refused():
    with pytest.raises(exceptions.UCXInvalidAddrError):
        await ucxx.create_endpoint_from_worker_address(ucxx.get_ucx_address_from_buffer(b"junk"))


async def test_closed_listener_refuses():
    listener = ucxx.create_listener(print)
    listener.close()
    with pytest.raises(exceptions.UCXNotConnectedError, match=str(listener.port)):
        await ucxx.create_endpoint("127.0.0.1", listener.port)


async def test_silent_peer_times_out_by_name():
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        host, port = silent.getsockname()
        with pytest.raises(TimeoutError, match=f"{host}:{port}"):
            await ucxx.create_endpoint(host, port, connect_timeout=0.05)


def test_worker_needs_a_running_loop():
    with pytest.raises(RuntimeError, match="event loop"):
        ucxx.get_worker_address()
