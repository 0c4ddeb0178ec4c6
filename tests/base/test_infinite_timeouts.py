"""With any of the time-outs infinite, the other timers go on working."""

import asyncio
import math

import pytest

import aioucx

pytestmark = pytest.mark.costly

NAMES = ("connect_timeout", "keepalive", "peer_timeout", "close_timeout")


@pytest.mark.parametrize("names", [*zip(NAMES), NAMES], ids="+".join)
async def test_a_connection_idles_repairs_a_loss_and_closes(names, make_relayed_pair, each_loop):
    async with asyncio.timeout(10):
        settings = {"keepalive": 0.005} | dict.fromkeys(names, math.inf)
        client, server, relay = await make_relayed_pair(**settings)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(server.recv(), 0.03)
        relay.partition()
        await client.send(b"lost at first")
        closing = asyncio.create_task(client.close())
        await asyncio.wait([closing], timeout=0.01)
        assert not closing.done()
        relay.heal()
        await closing
        assert [message.data async for message in server] == [b"lost at first"]


async def test_a_silent_peer_is_given_up_even_with_an_infinite_keepalive(make_relayed_pair):
    client, _, relay = await make_relayed_pair(keepalive=math.inf, peer_timeout=0.2)
    relay.partition()
    assert isinstance(await asyncio.wait_for(client.wait_closed(), 10), aioucx.PeerTimeoutError)
