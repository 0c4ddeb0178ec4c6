"""Time-outs, in virtual time."""

import asyncio
import contextlib

import pytest

import aioucx
from aioucx.engine.attempt import MAX_HANDSHAKES
from aioucx.engine.closing import MAX_LINGER
from aioucx.testing import simulate

SERVER = "10.0.0.1", 9000
DEFAULTS = aioucx.Config()


def now():
    return asyncio.get_running_loop().time()


@contextlib.asynccontextmanager
async def two_workers(net, **settings):
    """A listener on the server, and a worker that can dial it."""
    with net.host(SERVER[0]):
        server = aioucx.Worker(*SERVER)
    async with server, aioucx.Worker("0.0.0.0", config=aioucx.Config(**settings)) as client:
        yield server.listen(), client


def test_connects_that_wait_their_turn_share_one_time_out():
    async def program(net):
        async with two_workers(net) as (_, client):
            net.partition()
            began, connects = now(), [client.connect(*SERVER) for _ in range(3 * MAX_HANDSHAKES)]
            errors = await asyncio.gather(*connects, return_exceptions=True)
            assert all("connect_timeout" in str(error) for error in errors)
            assert now() - began == pytest.approx(DEFAULTS.connect_timeout, abs=0.1)

    simulate(program)


def test_a_connect_outlives_the_time_outs_of_earlier_ones():
    async def program(net):
        async with two_workers(net) as (_, client):
            net.partition()
            connects = [client.connect(*SERVER) for _ in range(MAX_HANDSHAKES)]
            earlier = asyncio.gather(*connects, return_exceptions=True)
            await asyncio.sleep(0.75 * DEFAULTS.connect_timeout)
            later = asyncio.create_task(client.connect(*SERVER))
            assert all(isinstance(error, aioucx.ConnectError) for error in await earlier)
            net.heal()
            await (await later).close()

    simulate(program)


def test_close_succeeds_if_only_the_end_marker_is_unacknowledged():
    async def program(net):
        async with two_workers(net) as (_, client):
            ep = await client.connect(*SERVER)
            await ep.send(b"safe")
            await ep.flush()
            net.partition()
            began = now()
            await ep.close()
            assert now() - began <= MAX_LINGER + 0.01
            net.heal()

    simulate(program)


def test_close_waits_beyond_its_time_out_while_data_moves():
    async def program(net):
        async with two_workers(net, close_timeout=3) as (listener, client):
            ep, data = await client.connect(*SERVER), net.random.randbytes(60_000)
            net.configure(bandwidth="10 kB/s")
            began = now()
            await ep.send(data)
            await ep.close()
            assert now() - began > 6
            assert (await (await listener.accept()).recv()).data == data

    simulate(program)


def test_a_handler_that_swallows_its_cancellation_has_not_finished():
    async def produce(ep):
        with contextlib.suppress(asyncio.CancelledError):
            await ep.send(b"the first half")
            await asyncio.sleep(100)

    async def program(net):
        with net.host(SERVER[0]):
            listener = await aioucx.listen(produce, *SERVER)
        async with await aioucx.connect(*SERVER) as ep:
            async with listener:
                await ep.recv()
            with pytest.raises(aioucx.PeerLostError, match="before its handler had finished"):
                await ep.recv()

    simulate(program)
