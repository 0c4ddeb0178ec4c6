"""What RPC does at moments that only a simulation can hit every time."""

import asyncio

import pytest

from aioucx import rpc
from aioucx.testing import simulate


@pytest.mark.parametrize("iterations", range(6))
def test_a_call_that_begins_as_the_first_look_up_ends_waits_for_the_replicas(iterations):
    async def program(net):
        net.names["shop"] = ["10.0.0.1"]
        with net.host("10.0.0.1"):
            server = await rpc.serve({"twice": lambda n: 2 * n}, "10.0.0.1", 9000)
        async with server, rpc.Client([("shop", 9000)]) as client:
            first = asyncio.create_task(client.call("twice", 1))
            for _ in range(iterations):
                await asyncio.sleep(0)
            return [await client.call("twice", 2), await first]

    assert simulate(program) == [4, 2]
