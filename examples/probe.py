"""Learn a message's size before receiving it, and allocate just that much."""

import asyncio
from array import array

import aioucx


async def main():
    async with (
        await aioucx.listen() as listener,
        await aioucx.connect("127.0.0.1", listener.port) as client,
    ):
        server = await listener.accept()
        await client.send(array("d", [0.5, 1.5, 2.5]), tag=7)

        while (probe := server.probe(remove=True)) is None:  # a probe never waits
            await asyncio.sleep(0.001)
        samples = array("d", bytes(probe.size))
        await probe.recv_into(samples)
        print(f"tag {probe.tag}: {samples.tolist()}")


if __name__ == "__main__":
    asyncio.run(main())
