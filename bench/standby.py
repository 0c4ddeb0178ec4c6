"""What `progress="thread"` does for a blocked loop, and costs an idle one.

It fails if a target is missed: `python -m bench.standby`.
"""

import asyncio
import time

import typer
import uvloop

import aioucx
from aioucx.cli.children import Pipe, child_processes
from aioucx.units import KIB, MIB, format_size
from bench.endpoints import HOST, ROUNDS

SIZES = (8, KIB, 60_000, 256 * KIB, MIB)
BLOCKED_SECONDS = 0.2
IDLE_SECONDS = 10
MOST_DELAY = 0.050  # seconds
MOST_LOAD = 0.01  # of a core


def main() -> None:
    """Time messages whose sender goes to `time.sleep`, and an idle worker's share of a core."""
    raise typer.Exit(0 if uvloop.run(_measure()) else 1)


async def _measure() -> bool:
    from bench import standby  # by its real name, not as `__main__`, for the child to import

    async with child_processes() as children:
        server = await children.start("server", standby.note_arrivals)
        config = aioucx.Config(progress="thread")
        async with await aioucx.connect(HOST, await server.receive(), config=config) as endpoint:
            print("   size  worst delay (ms)")
            worst = 0.0
            for size in SIZES:
                delay = max([await _delay(endpoint, bytes(size), server) for _ in range(ROUNDS)])
                worst = max(worst, delay)
                print(f"{format_size(size):>7} {delay * 1e3:17.1f}")
            before = time.process_time()
            await asyncio.sleep(IDLE_SECONDS)
            load = (time.process_time() - before) / IDLE_SECONDS
    print(f"Idle, the worker takes {load:.2%} of a core.")
    return worst <= MOST_DELAY and load <= MOST_LOAD


async def _delay(endpoint: aioucx.Endpoint, data: bytes, server: Pipe) -> float:
    started = time.monotonic()
    send = asyncio.create_task(endpoint.send(data))
    await asyncio.sleep(0)  # the send begins
    time.sleep(BLOCKED_SECONDS)  # a blocked loop is what is measured
    await send
    return await server.receive() - started


async def note_arrivals(parent: Pipe) -> None:
    """The server's process: say when each message came, by the clock that both share."""

    async def note(endpoint: aioucx.Endpoint) -> None:
        async for _ in endpoint:
            parent.send(time.monotonic())

    async with await aioucx.listen(note, HOST) as listener:
        parent.send(listener.port)
        await parent.receive()


if __name__ == "__main__":
    typer.run(main)
