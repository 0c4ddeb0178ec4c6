"""Clients behind a relay that maps them anew, or that carries only small datagrams."""

import asyncio

import pytest

import aioucx
from aioucx.testing import Relay
from tests.aio.messages import LARGE, assert_works, payload
from tests.aio.waiting import until

pytestmark = pytest.mark.costly


@pytest.mark.parametrize("upload", [True, False])
async def test_a_transfer_goes_on_and_peer_address_follows(make_worker, upload):
    listener = make_worker().listen(screen=lambda address: None)
    async with Relay("127.0.0.1", listener.port, bandwidth="100 MB/s", queue="1 MiB") as relay:
        client = await make_worker().connect(relay.host, relay.port)
        server = await listener.accept()
        sender, receiver = (client, server) if upload else (server, client)
        before, start = server.peer_address, relay.stats().forwarded
        moving = asyncio.gather(receiver.recv(), sender.send(payload(LARGE)))
        await until(lambda: relay.stats().forwarded > start + 10)
        relay.remap()
        assert (await moving)[0].data == payload(LARGE)
        await assert_works(client, server)
        assert server.peer_address != before
        assert server.stats().wrong_address_drops > 0
        assert server._connection.screened
        await client.close()


async def test_a_path_that_is_too_narrow_is_named(make_worker):
    listener = make_worker().listen()
    async with Relay("127.0.0.1", listener.port, max_size=1000) as relay:
        client = await make_worker(peer_timeout=1).connect(relay.host, relay.port)
        await client.send(bytes(2000))
        with pytest.raises(aioucx.PeerTimeoutError, match="not carry datagrams of 1200 bytes"):
            await client.flush()
