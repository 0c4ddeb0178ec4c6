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


def test_a_method_whose_task_is_cancelled_from_outside_is_not_logged_as_failed(caplog):
    async def program(net):
        async def wait():
            started.set_result(asyncio.current_task())
            await asyncio.sleep(100)

        started = asyncio.get_running_loop().create_future()
        server = await rpc.serve({"wait": wait})
        async with server, rpc.Client("127.0.0.1", server.port) as client:
            call = asyncio.create_task(client.call("wait"))
            (await started).cancel()
            with pytest.raises(rpc.RemoteError, match="CancelledError"):
                await call

    simulate(program)
    assert "failed" not in caplog.text
