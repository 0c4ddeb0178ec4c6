"""Upload files as active messages. The server reads each name first, and skips known files."""

import asyncio

import aioucx

UPLOAD = 1
files = {}


async def store(message):
    if message.header in files:
        message.decline()  # so the data of a rendezvous never travels
        await message.endpoint.send_obj("known already")
    else:
        files[message.header] = await message.fetch()
        await message.endpoint.send_obj(f"stored {message.size} bytes")


async def main():
    async with aioucx.Worker() as server:
        server.set_am_handler(UPLOAD, store)
        server.listen(auto_accept=True)

        async with await aioucx.connect("127.0.0.1", server.port) as endpoint:
            for _ in range(2):
                await endpoint.send_am(UPLOAD, bytes(8_000_000), header=b"zeros.bin")
                print(await endpoint.recv_obj())


if __name__ == "__main__":
    asyncio.run(main())
