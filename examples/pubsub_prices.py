"""Two subscribers to prices. The slow one loses events, counts them, and delays nobody."""

import asyncio

from aioucx import pubsub

PRICES = 100


async def follow(name, events, work_time):
    got = missed = 0
    async with events:
        async for event in events:
            missed += event.missed or 0  # None after a reconnect
            if event.topic == "market.closed":
                break
            got += 1
            await asyncio.sleep(work_time)
    print(f"{name}: got {got}, missed {missed}")


async def main():
    async with (
        await pubsub.serve("127.0.0.1", 0, backlog=20) as publisher,
        asyncio.TaskGroup() as followers,
    ):
        for name, work_time in ("quick", 0), ("slow", 0.02):
            events = await pubsub.subscribe("127.0.0.1", publisher.port, "price.", "market.")
            followers.create_task(follow(name, events, work_time))

        for number in range(PRICES):
            publisher.publish("price.eur", 1.08 + number / 1000)  # never waits
            publisher.publish("weather", "rain")  # nobody wants it, so it does not travel
            await asyncio.sleep(0.002)
        publisher.publish("market.closed", None)


if __name__ == "__main__":
    asyncio.run(main())
