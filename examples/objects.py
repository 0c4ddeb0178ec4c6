"""Exchange Python values, and handle a message that cannot be decoded."""

import asyncio

import aioucx


async def add(endpoint):
    async for message in endpoint:
        try:
            request = message.obj()
        except aioucx.DecodeError:
            await endpoint.send_obj({"error": "not msgpack"})
        else:
            await endpoint.send_obj({"sum": sum(request["terms"])})


async def main():
    async with (
        await aioucx.listen(add) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as endpoint,
    ):
        await endpoint.send(b"plain text")
        print(await endpoint.recv_obj())
        await endpoint.send_obj({"terms": [1, 2, 3.5]})
        print(await endpoint.recv_obj())


if __name__ == "__main__":
    asyncio.run(main())
