import asyncio
import os

from arguments import PORT, SERVER_SSL

from aioucx import pubsub


async def main():
    async with await pubsub.serve("127.0.0.1", PORT, ssl=SERVER_SSL) as publisher:
        print(publisher.port)
        while True:
            publisher.publish("pid", os.getpid())
            await asyncio.sleep(0.01)


asyncio.run(main())
