"""An echo server with little address space left. It prints how each of its receives ends."""

import asyncio
import resource

import psutil

import aioucx

ROOM = 100 * 2**20  # bytes


async def echo(ep):
    try:
        async for message in ep:
            await ep.send(message.data)
    except aioucx.Error as error:
        print(repr(error))
    else:
        print("a clean end")


async def main():
    async with await aioucx.listen(echo) as listener:
        limit = psutil.Process().memory_info().vms + ROOM
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        print(listener.port)
        await listener.serve_forever()


asyncio.run(main())
