"""Clients claim slots in a server's memory with an atomic, and fill them with a put."""

import asyncio

import aioucx

SLOT = 8  # bytes; the first slot counts those that are taken
NAMES = b"Ada", b"Grace", b"Edsger"


async def sign(port, name):
    async with await aioucx.connect("127.0.0.1", port) as endpoint:
        key = (await endpoint.recv()).data
        taken = await endpoint.atomic("add", key, 0, 1)
        await endpoint.put(name.ljust(SLOT), key, (taken + 1) * SLOT)


async def main():
    board = bytearray((len(NAMES) + 1) * SLOT)

    async def give_key(endpoint):
        await endpoint.send(region.key)
        await endpoint.wait_closed()

    async with aioucx.Worker() as server:
        with server.map_memory(board) as region:
            server.listen(give_key)
            await asyncio.gather(*(sign(server.port, name) for name in NAMES))
    print(sorted(board[SLOT:].decode().split()))


if __name__ == "__main__":
    asyncio.run(main())
