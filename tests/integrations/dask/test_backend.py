import asyncio
import errno
import socket

import psutil
import pytest
from distributed import Client, Scheduler, Worker
from distributed.comm import (
    CommClosedError,
    connect,
    get_address_host_port,
    get_local_address_for,
    listen,
    resolve_address,
)

pytestmark = pytest.mark.usefixtures("no_leaks")


async def echo(comm):
    try:
        while True:
            await comm.write(await comm.read())
    except CommClosedError:
        await comm.close()


async def ping(address):
    comm = await connect(address)
    await comm.write("ping")
    assert await comm.read() == "ping"
    await comm.close()


def udp_ports():
    return {each.laddr.port for each in psutil.Process().net_connections("udp")}


def test_addresses_are_hosts_and_ports():
    assert get_address_host_port("aioucx://[::1]:8786") == ("::1", 8786)
    assert resolve_address("aioucx://localhost:8786") == "aioucx://127.0.0.1:8786"
    assert get_local_address_for("aioucx://127.0.0.1:8786") == "aioucx://127.0.0.1"


@pytest.mark.parametrize(
    ("host", "ip"), [("127.0.0.2", "127.0.0.2"), ("localhost", "127.0.0.1"), ("[::1]", "[::1]")]
)
async def test_the_two_ends_addresses_mirror_each_other(comm_pair, host, ip):
    async with comm_pair(f"aioucx://{host}") as (client, server):
        assert client.peer_address.startswith(f"aioucx://{ip}:")
        assert client.peer_address == server.local_address
        assert client.local_address == server.peer_address


async def test_connect_takes_a_name():
    async with listen("aioucx://127.0.0.1", echo) as listener:
        await ping(listener.contact_address.replace("127.0.0.1", "localhost"))


async def test_connect_tries_each_address_of_a_name_and_keeps_the_name(monkeypatch):
    async def getaddrinfo(host, port, **_):
        return [(0, 0, 0, "", (ip, 0)) for ip in ("127.0.0.1", "::1")]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", getaddrinfo)
    async with listen("aioucx://[::1]", echo) as listener:
        address = listener.contact_address.replace("[::1]", "localhost")
        comm = await connect(address)
        assert comm.peer_address == address
        await comm.close()


@pytest.mark.parametrize("protocol", ["aioucx", "tcp"])
async def test_a_listener_has_a_host_and_port_while_it_runs(protocol):
    async with listen(f"{protocol}://127.0.0.1", echo) as listener:
        assert listener.get_host_port() == get_address_host_port(listener.listen_address)
    with pytest.raises(ValueError, match="started"):
        listener.get_host_port()


async def test_a_loops_comms_share_its_listeners_socket():
    before = udp_ports()
    async with listen("aioucx://127.0.0.1", echo) as listener:
        comms = await asyncio.gather(*(connect(listener.contact_address) for _ in range(200)))
        assert udp_ports() - before == {get_address_host_port(listener.contact_address)[1]}
        await asyncio.gather(*(comm.close() for comm in comms))
    async with asyncio.timeout(10):
        while udp_ports() - before:
            await asyncio.sleep(0.001)


async def test_loops_in_several_threads_reach_one_listener():
    async with listen("aioucx://127.0.0.1", echo) as listener:
        address = listener.contact_address
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, ping(address)) for _ in range(4)))


async def test_a_stopped_listener_refuses_and_its_port_can_be_listened_on_again(pair):
    client, server = pair
    with pytest.raises(OSError, match="Timed out") as raised:
        await connect(server.local_address, timeout=0.1)
    assert isinstance(raised.value.__cause__, CommClosedError | TimeoutError)
    async with listen(server.local_address, echo):
        await ping(server.local_address)
    await client.write("still here")
    assert await server.read() == "still here"


@pytest.mark.parametrize("turns", range(6))
async def test_a_port_is_free_at_any_moment_after_stop(turns):
    async with listen("aioucx://127.0.0.1", echo) as listener:
        pass
    for _ in range(turns):
        await asyncio.sleep(0)
    async with listen(listener.listen_address, echo):
        await ping(listener.listen_address)


async def test_connect_retries_until_there_is_a_listener():
    with socket.socket(type=socket.SOCK_DGRAM) as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        placeholder.setblocking(False)
        address = f"aioucx://127.0.0.1:{placeholder.getsockname()[1]}"
        pinging = asyncio.create_task(ping(address))
        await asyncio.get_running_loop().sock_recv(placeholder, 1)
    async with listen(address, echo):
        await pinging


async def test_a_port_in_use_has_the_errno_that_makes_dask_try_the_next():
    async with listen("aioucx://127.0.0.1", echo) as listener:
        with pytest.raises(OSError) as raised:
            await listen(listener.listen_address, echo)
    assert raised.value.errno == errno.EADDRINUSE


async def test_a_plain_function_may_handle_comms():
    accepted = asyncio.Queue()
    async with listen("aioucx://127.0.0.1", accepted.put_nowait) as listener:
        client = await connect(listener.contact_address)
        await client.write("hello")
        assert await (await accepted.get()).read() == "hello"
        await client.close()


async def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("AIOUCX_POLL_TIME", "soon")
    with pytest.raises(ValueError, match="AIOUCX_POLL_TIME"):
        await listen("aioucx://127.0.0.1", echo)


async def test_a_cluster_on_one_loop_computes_and_skips_a_taken_port():
    where = {"protocol": "aioucx", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(port=0, **where) as scheduler:
        ports = f"{scheduler.port}:{scheduler.port + 20}"
        async with (
            Worker(scheduler.address, port=ports, name="a", **where) as a,
            Worker(scheduler.address, port=ports, name="b", **where) as b,
            Client(scheduler.address, asynchronous=True) as client,
        ):
            assert scheduler.port < a.port < b.port
            data = client.submit(bytes, 2**20, workers="a")
            assert await client.submit(len, data, workers="b") == 2**20
