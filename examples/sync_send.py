"""Use `send_sync` to wait until the other side has taken a job."""

import asyncio

import aioucx


async def work(endpoint):
    await asyncio.sleep(0.1)  # busy with something else
    print("ready for a job")
    await endpoint.recv()


async def main():
    async with (
        await aioucx.listen(work) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as endpoint,
    ):
        await endpoint.send_sync(b"job")  # `send` would return at once
        print("the job was taken")


if __name__ == "__main__":
    asyncio.run(main())
