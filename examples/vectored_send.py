"""Send a header and a large body as one message, without joining them."""

import asyncio
import struct

import aioucx

HEADER = struct.Struct("<II")  # an image's width and height


async def show(endpoint):
    async for message in endpoint:
        width, height = HEADER.unpack_from(message.data)
        pixels = memoryview(message.data)[HEADER.size :]
        print(f"{width} by {height}, in {len(pixels)} bytes")


async def main():
    async with (
        await aioucx.listen(show) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as endpoint,
    ):
        pixels = bytearray(3840 * 2160)
        await endpoint.send_vectored([HEADER.pack(3840, 2160), pixels])
        await listener.shutdown()  # lets the handler read all that was sent


if __name__ == "__main__":
    asyncio.run(main())
