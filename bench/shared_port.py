"""What a second server process on one port gains: `python -m bench.shared_port`.

The command fails if two processes serve less than 1.6 times the calls of one.
"""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

import typer
import uvloop

from aioucx import rpc
from aioucx.cli.children import Pipe, child_processes

HOST = "127.0.0.1"
CLIENTS = 32
CALL_SECONDS = 0.002  # of CPU time
ROUNDS = 5
ROUND_SECONDS = 1.0
LEAST_GAIN = 1.6


def main() -> None:
    """Race one process against two, on a method that computes."""
    rounds = [[uvloop.run(_calls_a_second(count)) for count in (1, 2)] for _ in range(ROUNDS)]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    print(f"One process serves {one:.0f} calls a second, and two {two:.0f}: {two / one:.2f} times.")
    raise typer.Exit(0 if two >= LEAST_GAIN * one else 1)


async def _calls_a_second(processes: int) -> float:
    from bench import shared_port  # by its real name, not as `__main__`, for the child to import

    async def keep_calling(client: rpc.Client) -> int:
        calls = 0
        while time.monotonic() < started + ROUND_SECONDS:
            await client.call("compute")
            calls += 1
        return calls

    async with child_processes() as children, AsyncExitStack() as cleanup:
        port = 0
        for _ in range(processes):
            port = await (await children.start("server", shared_port.serve, port=port)).receive()
        clients = [
            await cleanup.enter_async_context(rpc.Client(HOST, port)) for _ in range(CLIENTS)
        ]
        await asyncio.gather(*(client.call("compute") for client in clients))
        started = time.monotonic()
        calls = await asyncio.gather(*map(keep_calling, clients))
        return sum(calls) / (time.monotonic() - started)


async def serve(parent: Pipe, port: int) -> None:
    def compute() -> None:
        until = time.process_time() + CALL_SECONDS
        while time.process_time() < until:
            pass

    async with await rpc.serve({"compute": compute}, HOST, port, reuse_port=True) as server:
        parent.send(server.port)
        await asyncio.Future()


if __name__ == "__main__":
    typer.run(main)
