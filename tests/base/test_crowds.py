"""Hundreds of endpoints between the same two workers."""

import asyncio

import pytest

import aioucx
from aioucx.engine.keepalive_group import MAX_WATCHERS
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
