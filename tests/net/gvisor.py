"""A program to run under gVisor, which has no offloads and does not tell a route's MTU."""

import asyncio

import pytest

import aioucx
from aioucx.engine import Origin
from tests.aio.messages import LARGE, payload, transfer
from tests.users import ANN, acting_as

WAYS = ("127.0.0.1", "127.0.0.1"), ("0.0.0.0", "127.0.0.1"), ("::", "::1"), ("::", "127.0.0.1")


async def main():
    for bound, host in WAYS:
        async with aioucx.Worker(bound) as worker, await aioucx.listen(None, bound) as listener:
            client = await worker.connect(host, listener.port)
            server = await listener.accept()
            assert client.authenticated and server.authenticated
            for size in 8, 50_000, LARGE:
                assert await transfer(client, server, payload(size)) == payload(size)
                assert await transfer(server, client, payload(size)) == payload(size)
            assert (worker.features().gso, worker.features().gro) == (False, False)
    await refuse_strangers()


async def refuse_strangers():
    """gVisor has no sock_diag, and its table of sockets lists only those of IPv4."""
    with acting_as(ANN):
        stranger = aioucx.Worker(config=aioucx.Config(insecure=True))
    async with stranger, await aioucx.listen(None, "0.0.0.0") as listener:
        with pytest.raises(aioucx.ConnectError, match="the client belongs to another user"):
            await stranger.connect("127.0.0.1", listener.port)
        remote = "203.0.113.9", listener.port
        assert listener.worker._driver.identify(remote, ()) is Origin.OTHER_HOST


if __name__ == "__main__":
    asyncio.run(main())
