"""Connect two workers without a listener, by a packed address."""

import asyncio

import aioucx


async def main():
    async with aioucx.Worker() as one, aioucx.Worker() as other:
        text = one.pack_address().hex()  # for a file, a variable or a job scheduler

        endpoint = await other.connect_address(bytes.fromhex(text))
        await endpoint.send(b"hello")
        message = await one.recv()
        await message.endpoint.send(message.data + b" yourself")
        print((await endpoint.recv()).data.decode())


if __name__ == "__main__":
    asyncio.run(main())
