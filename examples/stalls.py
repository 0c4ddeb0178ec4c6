"""Cause four kinds of stall, and ask each worker what is wrong."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Coroutine

import aioucx
from aioucx.testing import Relay

LARGE = bytes(8 * 1024 * 1024)


@contextlib.asynccontextmanager
async def connected(*, recv_budget: str = "64 MiB", **faults: str) -> AsyncIterator[tuple]:
    config = aioucx.Config(recv_budget=recv_budget, mtu=1500)
    async with (
        await aioucx.listen(config=config) as listener,
        Relay("127.0.0.1", listener.port, **faults) as relay,
        await aioucx.connect(relay.host, relay.port) as client,
        await listener.accept() as server,
    ):
        yield client, server
        await client.send_eof()
        async for _ in server:  # so that the close loses nothing that the stall held up
            pass


async def show(title: str, calls: list[Coroutine], *endpoints: aioucx.Endpoint) -> None:
    tasks = [asyncio.create_task(call) for call in calls]
    await asyncio.sleep(0.7)
    print(f"== {title}", *(ep.worker.inspect() for ep in endpoints), sep="\n", end="\n\n")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def flood(ep: aioucx.Endpoint) -> None:
    while True:
        await ep.send(bytes(10_000), tag=7)


def blocked_server(port: queue.Queue, done: threading.Event) -> None:
    async def serve() -> None:
        async with await aioucx.listen() as listener:
            port.put(listener.port)
            async with await listener.accept() as ep:
                done.wait()  # a blocking call on the loop, which is the mistake
                await ep.recv()

    asyncio.run(serve())


async def main() -> None:
    async with connected() as (client, server):
        calls = [client.send(LARGE, tag=0x1F), server.recv(tag=0x2A)]
        await show("A wrong tag", calls, client, server)

    async with connected(recv_budget="1 MiB") as (client, server):
        await show("A full budget", [flood(client)], client, server)

    async with connected(loss="5%", delay="5ms") as (client, server):
        await show("A lossy path", [client.send(LARGE), server.recv()], client, server)

    port, done = queue.Queue(), threading.Event()
    server = asyncio.create_task(asyncio.to_thread(blocked_server, port, done))
    async with await aioucx.connect("127.0.0.1", await asyncio.to_thread(port.get)) as client:
        try:
            await asyncio.sleep(0.1)
            await client.send(b"request")
            await show("A blocked peer", [client.recv()], client)
        finally:
            done.set()
    await server


asyncio.run(main())
