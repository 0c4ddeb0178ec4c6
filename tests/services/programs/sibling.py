"""Serves a shared port until SIGTERM, and then prints the numbers that it was called with."""

import asyncio
import os
import signal

from arguments import PORT

from aioucx import rpc

numbers = []


class Sibling:
    async def note(self, number):
        numbers.append(number)
        await asyncio.sleep(0.002)
        return os.getpid()

    async def pid(self):
        return os.getpid()

    async def echo(self, items):
        async for item in items:
            yield item


async def main():
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with await rpc.serve(Sibling(), "127.0.0.1", PORT, reuse_port=True) as server:
        print(server.port)
        await stop.wait()
    print(*numbers)


asyncio.run(main())
