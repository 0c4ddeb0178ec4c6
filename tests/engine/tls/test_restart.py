"""A dial that waits outlasts a server that ends in the middle of the TLS handshake."""

import asyncio

import pytest

import aioucx
from aioucx.testing import simulate
from tests.certificates import key_file

SERVER = "10.0.0.1"


@pytest.mark.parametrize("after", [0.025, 0.035, 0.045, 0.055])
def test_a_waiting_dial_reaches_the_successor_of_a_server_that_ends_in_the_handshake(after):
    async def listen(net):
        with net.host(SERVER):
            return await aioucx.listen(None, SERVER, 9000, config=config)

    async def program(net):
        await listen(net)
        dial = asyncio.create_task(aioucx.connect(SERVER, 9000, config=config, wait=True))
        await asyncio.sleep(after)
        net.crash(SERVER)
        async with await listen(net) as successor, await dial as ep:
            await ep.send(b"hello")
            assert (await (await successor.accept()).recv()).data == b"hello"

    config = aioucx.Config(key_file=key_file())
    simulate(program, delay="10ms")
