import asyncio
import os
import sys

from aioucx import pubsub


async def main(port):
    async with await pubsub.serve("127.0.0.1", int(port)) as publisher:
        print(publisher.port)
        while True:
            publisher.publish("pid", os.getpid())
            await asyncio.sleep(0.01)


asyncio.run(main(*sys.argv[1:]))
