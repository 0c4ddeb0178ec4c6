"""A client that outlives its server, which is killed and then started again on the same port.

`aioucx.rpc` and `aioucx.pubsub` reconnect by themselves. A plain endpoint needs this code.
"""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

import aioucx

HOST = "127.0.0.1"
CONFIG = aioucx.Config(connect_timeout=60)  # how long the server may be away


async def square(ep: aioucx.Endpoint) -> None:
    async for message in ep:
        await ep.send_obj(message.obj() ** 2)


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


async def squares(port: int, numbers: list[int]) -> AsyncIterator[str]:
    """A question with no answer may or may not have arrived, so it must be safe to ask again."""
    while numbers:
        try:
            async with await aioucx.connect(HOST, port, config=CONFIG, wait=True) as ep:
                print("connected")
                while numbers:
                    await ep.send_obj(numbers[0])
                    answer = await ep.recv_obj()
                    yield f"{numbers.pop(0)} squared is {answer}"
        except (aioucx.PeerLostError, aioucx.EndpointClosedError) as error:
            print(f"{type(error).__name__}: {error}")


async def main() -> None:
    async with server_process(0) as port:
        answers = squares(port, [1, 2, 3, 4, 5])
        print(await anext(answers))
        print(await anext(answers))
    async with server_process(port):
        async for answer in answers:
            print(answer)


asyncio.run(serve(int(sys.argv[1])) if sys.argv[1:] else main())
