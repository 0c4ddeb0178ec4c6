"""Prints how many events it got and missed, once the topic `end` comes."""

import asyncio
import sys

from aioucx import pubsub


async def main(port):
    async with await pubsub.subscribe("127.0.0.1", int(port)) as events:
        print(0)
        got = missed = 0
        async for event in events:
            got, missed = got + 1, missed + event.missed
            if event.topic == "end":
                break
    print(got, missed)


asyncio.run(main(*sys.argv[1:]))
