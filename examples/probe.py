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
        await client.flush()  # a probe never waits: it gives None until the message has come

        probe = server.probe(remove=True)
        samples = array("d", bytes(probe.size))
        await probe.recv_into(samples)
        print(f"tag {probe.tag}: {samples.tolist()}")


if __name__ == "__main__":
    asyncio.run(main())
