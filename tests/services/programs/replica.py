"""Stops in good order at SIGTERM, and then prints the numbers that it was called with."""

import asyncio
import os
import signal
import time

from arguments import PORT, SERVER_SSL

from aioucx import rpc

numbers = []


class Replica:
    async def note(self, number):
        numbers.append(number)
        await asyncio.sleep(0.002)
        return os.getpid()

    async def block(self, number, seconds):
        numbers.append(number)
        time.sleep(seconds)

    async def numbers(self):
        return numbers


async def main():
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with await rpc.serve(Replica(), "127.0.0.1", PORT, ssl=SERVER_SSL) as server:
        print(server.port)
        await stop.wait()
    print(*numbers)


asyncio.run(main())
