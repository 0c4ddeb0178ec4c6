"""Hundreds of endpoints between the same two workers."""

import asyncio

import pytest

import aioucx
from aioucx.engine.attempt import MAX_HANDSHAKES
from aioucx.engine.keepalive_group import MAX_WATCHERS
from aioucx.testing import Relay
from tests.base.servers import crash

pytestmark = pytest.mark.costly


async def test_every_endpoint_of_a_crowd_notices_its_peers_death_with_the_watchers(
    make_worker, monkeypatch
):
    monkeypatch.setattr("aioucx.transport.liveness.RELAXED_FACTOR", 1000)
    server, client = make_worker(accept_backlog=1000), make_worker(keepalive=0.1)
    server.listen()
    connects = [client.connect("127.0.0.1", server.port) for _ in range(3 * MAX_WATCHERS)]
    endpoints = await asyncio.gather(*connects)
    crash(server)
    async with asyncio.timeout(20):  # a relaxed keepalive alone would take a minute
        causes = [await ep.wait_closed() for ep in endpoints]
    server.abort()
    assert all(isinstance(cause, aioucx.PeerLostError) for cause in causes)


async def test_connects_that_wait_their_turn_share_one_time_out(make_worker):
    server, client = make_worker(), make_worker(connect_timeout=1)
    async with Relay("127.0.0.1", server.port) as relay, asyncio.timeout(20):
        relay.partition()
        connects = [client.connect("127.0.0.1", relay.port) for _ in range(30 * MAX_HANDSHAKES)]
        errors = await asyncio.gather(*connects, return_exceptions=True)
    assert all("connect_timeout" in str(error) for error in errors)


async def test_a_connect_outlives_the_time_outs_of_earlier_ones(make_worker):
    server, client = make_worker(), make_worker(connect_timeout=2)
    server.listen()
    async with Relay("127.0.0.1", server.port) as relay, asyncio.timeout(20):
        relay.partition()
        connects = [client.connect("127.0.0.1", relay.port) for _ in range(MAX_HANDSHAKES)]
        earlier = asyncio.gather(*connects, return_exceptions=True)
        await asyncio.sleep(1.5)
        later = asyncio.create_task(client.connect("127.0.0.1", relay.port))
        assert all(isinstance(error, aioucx.ConnectError) for error in await earlier)
        relay.heal()
        await (await later).close()
