"""Packed worker addresses, and a listener's screen."""

import asyncio

import pytest

import aioucx
from aioucx.testing import Relay
from aioucx.wire import datagrams
from tests.aio.hardship import (
    TIGHT_BUDGET,
    round_trip,
)
from tests.aio.waiting import cancel, started, until


def version_1(port, worker_id):
    """The stored format, spelt out. It holds for ports from 256 up."""
    return b"aUCXa\x84\xa7version\x01\xa4host\xa9127.0.0.1\xa4port\xcd%b\xa2id\xc4\x08%b" % (
        port.to_bytes(2),
        worker_id,
    )


def id_of(worker):
    return worker.pack_address()[-8:]


async def test_a_version_1_address_is_written_and_read(make_worker):
    worker = make_worker()
    address = version_1(worker.port, id_of(worker))
    assert worker.pack_address() == address
    client = await make_worker().connect_address(bytearray(address))
    assert client.peer_address == ("127.0.0.1", worker.port)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_without_a_listener_messages_reach_the_worker(make_worker, host):
    worker = make_worker(host)
    client = await make_worker(host).connect_address(worker.pack_address())
    await client.send(b"hello")
    message = await worker.recv()
    assert message.data == b"hello"
    await round_trip(client, message.endpoint)


async def test_a_port_alone_does_not_reach_a_worker_without_a_listener(make_worker):
    with pytest.raises(aioucx.ConnectError, match="not listening"):
        await make_worker().connect("127.0.0.1", make_worker().port)


async def test_a_worker_connects_to_itself_under_another_name(make_worker):
    worker = make_worker()
    address = worker.pack_address("localhost")
    assert b"localhost" in address
    await (await worker.connect_address(address)).send(b"hello")
    assert (await worker.recv()).data == b"hello"


async def test_an_address_does_not_reach_the_next_worker_on_its_port(make_worker):
    first = make_worker()
    address = first.pack_address()
    await first.close()
    make_worker(port=first.port).listen()
    with pytest.raises(aioucx.ConnectError, match="another worker"):
        await make_worker().connect_address(address)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        (b"", "not the packed address"),
        (b"aUCXa\x01", "not the packed address"),
        (version_1(4000, bytes(8))[:-1], "not the packed address"),
        (version_1(4000, bytes(8))[1:], "not the packed address"),
        (version_1(0, bytes(8)), "not the packed address"),
        (b"aUCXa\x81\xa7version\x02", "version 2"),
    ],
)
async def test_an_unreadable_address_is_named(make_worker, address, cause):
    with pytest.raises(aioucx.DecodeError, match=cause):
        await make_worker().connect_address(address)


async def test_a_host_that_is_not_text_cannot_be_packed(make_worker):
    with pytest.raises(TypeError, match="host"):
        make_worker().pack_address(5)


@pytest.mark.costly
async def test_under_loss_each_connect_makes_one_endpoint_that_survives_a_reset(make_worker):
    server, worker = make_worker(), make_worker()
    async with Relay("127.0.0.1", server.port, loss="15%", duplicate="15%") as relay:
        address = version_1(relay.port, id_of(server))
        clients = await asyncio.gather(*(worker.connect_address(address) for _ in range(10)))
        await asyncio.gather(*(client.reset() for client in clients))
        for client in clients:
            await client.send(b"")
        heard = [(await server.recv()).endpoint.uid for _ in clients]
    assert sorted(heard) == sorted(client.uid for client in clients)
    assert len(server.endpoints) == len(clients)
    assert relay.stats().lost


@pytest.mark.without_tls  # with it, there is no endpoint before the client has answered
async def test_a_cancelled_connect_leaves_no_endpoint(make_worker):
    server, worker = make_worker(keepalive="20ms"), make_worker()

    def from_the_accept_on(datagram):
        return datagram.data[3] == datagrams.ACCEPT or server.endpoints

    async with Relay("127.0.0.1", server.port, drop_if=from_the_accept_on) as relay:
        connecting = await started(worker.connect_address(version_1(relay.port, id_of(server))))
        await until(lambda: server.endpoints)
        assert await cancel(connecting)
        relay.drop_if = None
        await until(lambda: not server.endpoints)
    assert not worker.endpoints


async def test_an_address_is_no_way_past_the_budget(make_worker):
    address, worker = make_worker(recv_budget=TIGHT_BUDGET).pack_address(), make_worker()
    with pytest.raises(aioucx.ConnectError, match="recv_budget"):
        for _ in range(100):
            await worker.connect_address(address)


async def test_a_screen_admits_some_and_tells_others_why_not(make_worker):
    server, friend, stranger = make_worker(), make_worker(), make_worker()
    listener = server.listen(
        screen=lambda peer: None if peer == ("127.0.0.1", friend.port) else "members only"
    )
    with pytest.raises(aioucx.ConnectError, match="members only"):
        await stranger.connect("127.0.0.1", server.port)
    with pytest.raises(aioucx.ConnectError, match="members only"):
        await stranger.connect_address(server.pack_address())
    await round_trip(await friend.connect_address(server.pack_address()), await listener.accept())
    assert len(server.endpoints) == 1


async def test_under_loss_a_screen_is_asked_once_for_each_client(make_worker):
    server, worker, asked = make_worker(), make_worker(), []
    server.listen(screen=lambda peer: asked.append(peer) or "no")
    async with Relay("127.0.0.1", server.port, loss="15%", duplicate="50%") as relay:
        attempts = (worker.connect(relay.host, relay.port) for _ in range(10))
        errors = await asyncio.gather(*attempts, return_exceptions=True)
    assert all(str(error).endswith("refused: no") for error in errors)
    assert len(asked) == 10


async def test_a_reason_arrives_short_and_printable(make_worker):
    listener = make_worker().listen(screen=lambda _: "\x1b[2J\n" + "☃" * 10_000)
    with pytest.raises(aioucx.ConnectError, match="☃") as caught:
        await make_worker().connect("127.0.0.1", listener.port)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 600


@pytest.mark.parametrize("screen", [lambda _: 1 / 0, lambda _: False], ids=["raises", "a bool"])
async def test_a_broken_screen_is_logged_and_admits_nobody(api, make_worker, screen, caplog):
    async with await api.listen(screen=screen) as listener:
        with pytest.raises(aioucx.ConnectError, match="screen failed"):
            await make_worker().connect("127.0.0.1", listener.port)
    assert "screen failed" in caplog.text
