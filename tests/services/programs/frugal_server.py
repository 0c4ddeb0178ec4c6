"""Has a small budget, and tells how far its memory has grown."""

import asyncio

from arguments import PORT

import aioucx
from aioucx import rpc


def peak():
    with open("/proc/self/status") as status:  # `getrusage` would count the parent's too
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


async def hold(data, reply_size):
    await asyncio.sleep(0.002)
    return bytes(reply_size)


async def main():
    methods = {"hold": hold, "make": lambda _, size: b"x" * size, "peak": peak}
    config = aioucx.Config(recv_budget="8m")
    async with await rpc.serve(methods, "127.0.0.1", PORT, config=config) as server:
        print(server.port)
        await server.serve_forever()


asyncio.run(main())
