"""Send an eager message and a rendezvous to a late receiver, and see which send waits for it."""

import asyncio
import time

import aioucx

LATE = 0.02  # seconds


async def send(ep: aioucx.Endpoint, size: int) -> None:
    started = time.monotonic()
    await ep.send(bytes(size))
    print(f"the send of {size} bytes took {(time.monotonic() - started) * 1e3:.1f} ms")


async def read_late(ep: aioucx.Endpoint) -> None:
    await asyncio.sleep(LATE)
    await ep.recv()


async def main() -> None:
    config = aioucx.Config(rndv_thresh=60_000, mtu=1500)
    async with (
        await aioucx.listen(config=config) as listener,
        await aioucx.connect("127.0.0.1", listener.port, config=config) as client,
    ):
        server = await listener.accept()
        await asyncio.sleep(LATE / 2)  # for the first credit to come
        for size in 59_999, 60_000:
            await asyncio.gather(send(client, size), read_late(server))
        stats = client.stats()
        print(f"eager_sends={stats.eager_sends} rndv_sends={stats.rndv_sends}")


asyncio.run(main())
