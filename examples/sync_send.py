"""Hand over each job only as fast as the other side takes it."""

import asyncio

import aioucx


async def work(endpoint):
    async for job in endpoint:
        await asyncio.sleep(0.1)
        print("finished", job.data.decode())


async def main():
    async with (
        await aioucx.listen(work) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as endpoint,
    ):
        for job in "first", "second":
            await endpoint.send_sync(job.encode())  # `send` would queue both at once
            print("handed over", job)


if __name__ == "__main__":
    asyncio.run(main())
