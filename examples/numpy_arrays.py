"""Send NumPy arrays inside a value. They arrive with their dtype and shape, and are writable."""

import asyncio

import numpy as np

import aioucx


async def centre(endpoint):
    async for message in endpoint:
        samples = message.obj()["samples"]  # a view of the received bytes
        mean = samples.mean(axis=0)
        samples -= mean
        await endpoint.send_obj({"centred": samples, "mean": mean})


async def main():
    async with (
        await aioucx.listen(centre) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as endpoint,
    ):
        samples = np.tile(np.float32([[1, 10], [3, 30]]), (100_000, 1))
        await endpoint.send_obj({"sensor": "north", "samples": samples})
        reply = await endpoint.recv_obj()
        print(reply["mean"], reply["centred"].dtype, reply["centred"].shape)


if __name__ == "__main__":
    asyncio.run(main())
