"""A client that outlives its server, which is killed and then started again on the same port."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

import aioucx

HOST = "127.0.0.1"
RETRY_PAUSE = 0.1  # seconds


async def square(ep: aioucx.Endpoint) -> None:
    while True:
        await ep.send_obj(await ep.recv_obj() ** 2)


async def serve(port: int) -> None:
    async with await aioucx.listen(square, HOST, port) as listener:
        print(listener.port, flush=True)
        await listener.serve_forever()


@contextlib.asynccontextmanager
async def server_process(port: int) -> AsyncIterator[int]:
    """Run the server for the length of a block, and then kill it without warning."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, __file__, str(port), stdout=asyncio.subprocess.PIPE
    )
    try:
        assert process.stdout
        yield int(await process.stdout.readline())
    finally:
        process.kill()
        await process.wait()


async def ask_all(port: int, numbers: list[int]) -> None:
    """A question with no answer may or may not have arrived, so it must be safe to ask again."""
    while numbers:
        try:
            async with await aioucx.connect(HOST, port) as ep:
                print("connected")
                while numbers:
                    await ep.send_obj(numbers[0])
                    answer = await ep.recv_obj()
                    print(f"{numbers.pop(0)} squared is {answer}")
                    await asyncio.sleep(0.1)
        except ConnectionError as error:
            print(f"{type(error).__name__}: {error}")
            await asyncio.sleep(RETRY_PAUSE)


async def main() -> None:
    async with server_process(0) as port:
        client = asyncio.create_task(ask_all(port, [1, 2, 3, 4, 5]))
        await asyncio.sleep(0.25)
    async with server_process(port):
        await client


asyncio.run(serve(int(sys.argv[1])) if sys.argv[1:] else main())
