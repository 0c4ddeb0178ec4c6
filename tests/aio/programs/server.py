"""A peer to kill, stop or block. It echoes, blocks its loop on request, and ignores other tags."""

import asyncio
import time

import aioucx

ECHO, BLOCK = 0, 1


async def serve(ep):
    while True:
        message = await ep.recv(0, mask=~BLOCK % 2**64)
        if message.tag == BLOCK:
            time.sleep(float(message.data))
        await ep.send(message.data)


async def main():
    async with await aioucx.listen(serve) as listener:
        print(listener.port)
        await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
