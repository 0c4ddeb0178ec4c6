"""Prints how many events it got and missed, once the topic `end` comes."""

import asyncio

from arguments import CLIENT_SSL, PORT

from aioucx import pubsub


async def main():
    async with await pubsub.subscribe("127.0.0.1", PORT, ssl=CLIENT_SSL) as events:
        print(0)
        got = missed = 0
        async for event in events:
            got, missed = got + 1, missed + event.missed
            if event.topic == "end":
                break
    print(got, missed)


asyncio.run(main())
