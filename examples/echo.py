"""An echo server and its client, in one program."""

import asyncio

import aioucx


async def echo(ep: aioucx.Endpoint) -> None:
    async for message in ep:  # until the client closes
        await ep.send(message.data, tag=message.tag)


async def main() -> None:
    listener = await aioucx.listen(echo, "127.0.0.1", 0)
    async with listener, await aioucx.connect("127.0.0.1", listener.port) as ep:
        await ep.send(b"hello", tag=1)
        await ep.send(b"world", tag=2)
        for tag in (2, 1):  # a tag picks its reply, whatever the order of arrival
            reply = await ep.recv(tag)
            print(tag, reply.data.decode())


asyncio.run(main())
