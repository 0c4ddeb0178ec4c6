import asyncio
import os

from arguments import PORT, SERVER_SSL

from aioucx import rpc


async def late():
    await asyncio.sleep(0.002)
    return bytes(100_000)


async def endless():
    while True:
        yield bytes(100_000)


async def hang():
    print("hanging")
    await asyncio.Future()


async def main():
    methods = {"pid": os.getpid, "late": late, "endless": endless, "hang": hang}
    async with await rpc.serve(methods, "127.0.0.1", PORT, ssl=SERVER_SSL) as server:
        print(server.port)
        await server.serve_forever()


asyncio.run(main())
