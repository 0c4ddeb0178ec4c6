"""Finding a peer, and the errors when that fails."""

import asyncio
import dataclasses
import errno
import random
import socket

import pytest

import aioucx
from aioucx.testing import Direction, Relay
from aioucx.wire import datagrams, handshake
from tests.aio.messages import assert_works
from tests.aio.waiting import started, until


@pytest.mark.usefixtures("each_loop", "each_socket")
@pytest.mark.parametrize(
    ("bound", "dialled"),
    [("127.0.0.1", "localhost"), ("::1", "::1"), ("::1", "localhost"), ("localhost", "127.0.0.1")],
)
async def test_a_listener_is_found_by_address_or_name(api, closed_port, bound, dialled):
    # `localhost` tries IPv4 first, where this port must be nobody else's.
    port = closed_port if bound == "::1" else 0
    async with (
        await api.listen(None, bound, port) as listener,
        await api.connect(dialled, listener.port) as client,
    ):
        server = await listener.accept()
        await assert_works(client, server)
        assert client.peer_address == server.local_address == (listener.worker.host, listener.port)
        assert (client.local_address, client.uid) == (server.peer_address, server.uid)


async def test_a_worker_can_connect_to_itself(make_worker):
    listener = make_worker().listen()
    client = await listener.worker.connect("127.0.0.1", listener.port)
    await assert_works(client, await listener.accept())


@pytest.mark.costly
async def test_a_lossy_handshake_opens_each_connection_once(make_worker, cleanup):
    server, worker = make_worker(), make_worker()
    relay = Relay("127.0.0.1", server.listen().port, loss="20%", duplicate="50%", reorder="50%")
    await cleanup.enter_async_context(relay)
    clients = await asyncio.gather(*(worker.connect(relay.host, relay.port) for _ in range(10)))
    assert sorted(ep.uid for ep in server.endpoints) == sorted(ep.uid for ep in clients)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"host": None}, TypeError, "host must be a str"),
        ({"port": "80"}, TypeError, "port must be an int"),
        ({"port": 65536}, ValueError, "port must be from 0 to 65535"),
        ({"config": {"mtu": 1500}}, TypeError, "aioucx.Config, not dict"),
    ],
)
async def test_a_wrong_argument_is_named(api, closed_port, arguments, error, cause):
    arguments = {"host": "127.0.0.1", "port": closed_port} | arguments
    for function in api.listen, api.connect:
        with pytest.raises(error, match=cause):
            await function(**arguments)


async def test_a_host_in_the_place_of_the_handler_is_named(api):
    with pytest.raises(TypeError, match="handler must be a function or None, not str"):
        await api.listen("127.0.0.1")


async def test_a_wrong_variable_is_named(api, monkeypatch):
    monkeypatch.setenv("AIOUCX_RECV_BUDGET", "plenty")
    with pytest.raises(aioucx.ConfigError, match="AIOUCX_RECV_BUDGET"):
        await api.listen()


async def test_an_unknown_host_is_named(api, monkeypatch):
    def know_nothing(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    monkeypatch.setattr(socket, "getaddrinfo", know_nothing)
    for call in api.connect("nowhere.invalid", 1), api.listen(None, "nowhere.invalid"):
        with pytest.raises(aioucx.ConnectError, match=r"unknown host 'nowhere.invalid'.*no such"):
            await call


async def test_a_port_in_use_is_named(api, make_worker):
    port = make_worker().port
    with pytest.raises(aioucx.ConnectError, match=f"127.0.0.1:{port}.*in use") as caught:
        await api.listen(port=port)
    assert caught.value.errno == errno.EADDRINUSE


@pytest.mark.usefixtures("each_loop")
async def test_a_closed_port_fails_without_a_time_out_and_harms_no_other_peer(pair, closed_port):
    client, server = pair
    for _ in range(3):
        with pytest.raises(aioucx.ConnectError, match=f"{closed_port}.*port is closed"):
            await client.worker.connect("127.0.0.1", closed_port)
        await assert_works(client, server)


async def test_without_icmp_a_closed_port_times_out(make_worker, closed_port):
    worker = make_worker(plain_socket=True, connect_timeout="50ms")
    with pytest.raises(aioucx.ConnectError, match=r"connect_timeout=0\.05 s"):
        await worker.connect("127.0.0.1", closed_port)


async def test_a_worker_that_does_not_listen_says_so(api, make_worker):
    with pytest.raises(aioucx.ConnectError, match="not listening"):
        await api.connect("127.0.0.1", make_worker().port)


async def test_a_peer_of_another_family_is_named(make_worker):
    with pytest.raises(aioucx.ConnectError, match="another address family"):
        await make_worker().connect("::1", make_worker("::1").listen().port)


async def test_closing_a_worker_fails_its_connects(make_worker, closed_port):
    worker = make_worker(plain_socket=True)
    connect = await started(worker.connect("127.0.0.1", closed_port))
    await worker.close()
    with pytest.raises(aioucx.ConnectError, match="worker was closed"):
        await connect
    with pytest.raises(aioucx.EndpointClosedError, match="is closed"):
        await worker.connect("127.0.0.1", closed_port)


@pytest.mark.parametrize("direction", Direction)
async def test_a_peer_of_another_wire_version_is_named(api, make_worker, cleanup, direction):
    server, other = make_worker(), handshake.VERSION + 1

    def rewrite(datagram):
        if datagram.direction == direction:
            _, _, kind, _, *fields = datagrams.HEADER.unpack_from(datagram.data)
            data = datagrams.pack(kind, other, *fields, datagram.data[datagrams.HEADER_SIZE :])
            relay.replay(dataclasses.replace(datagram, data=data))
        return datagram.direction == direction

    relay = Relay("127.0.0.1", server.listen().port, drop_if=rewrite)
    await cleanup.enter_async_context(relay)
    with pytest.raises(aioucx.ConnectError, match=f"wire version.*{other}"):
        await api.connect(relay.host, relay.port)
    assert not server.endpoints


@pytest.mark.usefixtures("each_loop", "each_socket")
@pytest.mark.without_tls  # it knows a datagram by its content
async def test_malformed_datagrams_are_counted_and_harm_nobody(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    with relay.record() as seen:
        await client.send(b"genuine")
        await server.recv()
    genuine = next(each for each in seen if b"genuine" in each.data)
    junk = [genuine.data[:size] for size in range(len(genuine.data))]
    junk += [random.Random(size).randbytes(size) for size in (1, 27, 28, 1000)]
    relay.replay(*(dataclasses.replace(genuine, data=data) for data in junk))
    await until(lambda: server.worker.stats().malformed_drops == len(junk))
    await assert_works(client, server)


async def test_a_datagram_from_another_address_is_counted_and_dropped(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    relay.partition()
    with relay.record() as seen, socket.socket(type=socket.SOCK_DGRAM) as stranger:

        def from_client():
            return [each.data for each in seen if each.direction == Direction.TO_SERVER]

        await client.send(b"moved")
        await until(from_client)
        stranger.sendto(from_client()[0], server.local_address)
    await until(lambda: server.stats().wrong_address_drops)
    assert server.probe() is None
    relay.heal()
    assert (await server.recv()).data == b"moved"
