"""Make concurrent calls, read a stream, handle a method's error, and time a call out."""

import asyncio

from aioucx import rpc

STOCK = {"apples": 12, "pears": 0, "plums": 40}


async def count(fruit):
    return STOCK[fruit]


async def in_stock(at_least=1):
    for fruit, number in STOCK.items():
        if number >= at_least:
            yield fruit


async def recount():
    await asyncio.sleep(60)  # stands for a long job


async def main():
    methods = {"count": count, "in_stock": in_stock, "recount": recount}
    async with (
        await rpc.serve(methods, "127.0.0.1", 0) as server,
        rpc.Client("127.0.0.1", server.port) as client,
    ):
        print(await asyncio.gather(*(client.call("count", fruit) for fruit in STOCK)))
        print([fruit async for fruit in client.stream("in_stock", at_least=10)])

        try:
            await client.call("count")
        except rpc.RemoteError as error:
            print(error)

        try:
            async with asyncio.timeout(0.05):
                await client.call("recount")
        except TimeoutError:
            print("the recount was cancelled")


if __name__ == "__main__":
    asyncio.run(main())
