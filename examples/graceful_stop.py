"""A server that stops on SIGTERM, and first answers every request that a client has sent.

With a port as its argument, this is the server. Without, it starts one, and stops it under load.
"""

import asyncio
import contextlib
import itertools
import signal
import sys

import aioucx

HOST = "127.0.0.1"
AHEAD = 100  # requests of a client that may be unanswered


async def square(endpoint):
    async for request in endpoint:  # in a shutdown, this ends behind the client's last request
        await asyncio.sleep(0.001)  # stands for real work
        await endpoint.send_obj(request.obj() ** 2)


async def serve(port):
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with await aioucx.listen(square, HOST, port) as listener:
        print(listener.port, flush=True)
        await stop.wait()
        await listener.shutdown(grace=10)


async def ask_until_refused(endpoint, places):
    """Return how many requests were accepted. A refused one can safely go to another server."""
    with contextlib.suppress(aioucx.EndpointClosedError):
        for number in itertools.count():
            await places.acquire()
            await endpoint.send_obj(number)
    return number


async def use(port, busy):
    async with await aioucx.connect(HOST, port) as endpoint:
        places, answered = asyncio.Semaphore(AHEAD), 0
        asking = asyncio.create_task(ask_until_refused(endpoint, places))
        async for _ in endpoint:  # until the server has answered all, and closed
            answered += 1
            places.release()
            if answered == AHEAD:
                busy.set()
        print(f"{await asking} requests sent, {answered} answered")


async def main():
    server = await asyncio.create_subprocess_exec(
        sys.executable, __file__, "0", stdout=asyncio.subprocess.PIPE
    )
    port, busy = int(await server.stdout.readline()), asyncio.Event()
    client = asyncio.create_task(use(port, busy))
    await busy.wait()
    server.terminate()
    await client
    print(f"the server exited with {await server.wait()}")


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])) if sys.argv[1:] else main())
