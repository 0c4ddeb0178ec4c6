"""A listener that takes one client at a time, and refuses the others with a reason."""

import asyncio

import aioucx


async def main():
    def screen(address):
        return "busy, try later" if server.endpoints else None

    async with aioucx.Worker() as server:
        server.listen(auto_accept=True, screen=screen)
        async with await aioucx.connect("127.0.0.1", server.port):
            try:
                await aioucx.connect("127.0.0.1", server.port)
            except aioucx.ConnectError as error:
                print(error)


if __name__ == "__main__":
    asyncio.run(main())
