"""A program to run under gVisor, which has no offloads and does not tell a route's MTU."""

import asyncio

import aioucx
from tests.aio.messages import LARGE, payload, transfer


async def main():
    for bound, host in ("127.0.0.1", "127.0.0.1"), ("0.0.0.0", "127.0.0.1"), ("::", "::1"):
        async with aioucx.Worker(bound) as worker, await aioucx.listen(None, bound) as listener:
            client = await worker.connect(host, listener.port)
            server = await listener.accept()
            for size in 8, 50_000, LARGE:
                assert await transfer(client, server, payload(size)) == payload(size)
                assert await transfer(server, client, payload(size)) == payload(size)
            assert (worker.features().gso, worker.features().gro) == (False, False)


if __name__ == "__main__":
    asyncio.run(main())
