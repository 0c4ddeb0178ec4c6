"""What many endpoints cost a worker. Each command fails if its target is missed.

python -m bench.endpoints idle
python -m bench.endpoints scale
"""

import asyncio
import itertools
import logging
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial

import psutil
import typer
import uvloop

import aioucx
from aioucx.cli.children import Children, Pipe, child_processes
from aioucx.units import KIB, format_size

HOST = "127.0.0.1"
ROUNDS = 7
ROUND_SECONDS = 0.2
ECHO, SINK = 0, 1  # tags
BATCH = 2000  # messages to each answer
BUSY_SIZES = (64, 64 * KIB)
IDLE_ENDPOINTS = 500
LEAST_SPEED = 0.8  # beside them
WAVE = 100  # connects at once, which the default accept_backlog holds
FEW, MANY = 10, 10_000
MOST_COST = 1.5  # of a message among many endpoints, against that among few
MOST_MEMORY = 6 * KIB  # of an endpoint

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.command()
def idle() -> None:
    """Race a sender that has a worker to itself against one beside 500 idle endpoints."""
    raise typer.Exit(0 if uvloop.run(_race_beside_idle()) else 1)


@app.command()
def scale() -> None:
    """Time round trips with 10 endpoints and with 10,000, and weigh an endpoint."""
    raise typer.Exit(0 if uvloop.run(_race_at_scale()) else 1)


async def _race_beside_idle() -> bool:
    async with child_processes() as children, aioucx.Worker() as worker:
        ports = [await (await _start(children, serve)).receive() for _ in range(2)]
        await (await _start(children, stay_idle, port=ports[1])).receive()
        endpoints = [await worker.connect(HOST, port) for port in ports]
        print(f"  size  alone (messages/s)  beside {IDLE_ENDPOINTS} idle  ratio")
        ratios: list[float] = []
        for size in BUSY_SIZES:
            batches = [partial(_send_batch, endpoint, bytes(size)) for endpoint in endpoints]
            rounds = [[await _seconds_each(batch) for batch in batches] for _ in range(ROUNDS)]
            alone, beside = (BATCH / statistics.median(each) for each in zip(*rounds, strict=True))
            ratios.append(beside / alone)
            print(f"{format_size(size):>6} {alone:19,.0f} {beside:16,.0f} {ratios[-1]:6.2f}")
    return min(ratios) >= LEAST_SPEED


async def _race_at_scale() -> bool:
    async with child_processes() as children, aioucx.Worker() as worker:
        server = await _start(children, serve)
        port = await server.receive()
        few = await _connect(worker, port, FEW)
        times = {(FEW, FEW): await _round_trip(few)}
        many = few + await _connect(worker, port, MANY - FEW)
        times[MANY, FEW] = await _round_trip(few)
        times[MANY, MANY] = await _round_trip(many)
        server.send("weigh")
        memory = await server.receive() / MANY
        worker.abort()
    print("endpoints  used in turn  round trip (us)  ratio")
    for (connected, used), seconds in times.items():
        print(f"{connected:9,} {used:13,} {seconds * 1e6:16.1f} {seconds / times[FEW, FEW]:6.2f}")
    print(f"The server's memory for each endpoint: {memory / KIB:.1f} KiB")
    return max(times.values()) <= MOST_COST * times[FEW, FEW] and memory <= MOST_MEMORY


async def _round_trip(endpoints: list[aioucx.Endpoint]) -> float:
    in_turn = itertools.cycle(endpoints)
    rounds = [await _seconds_each(lambda: _echo(next(in_turn))) for _ in range(ROUNDS)]
    return statistics.median(rounds)


async def _seconds_each(step: Callable[[], Awaitable[None]]) -> float:
    started, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < ROUND_SECONDS:
        await step()
        steps += 1
    return elapsed / steps


async def _echo(endpoint: aioucx.Endpoint) -> None:
    await endpoint.send(b"8 bytes.", ECHO)
    await endpoint.recv()


async def _send_batch(endpoint: aioucx.Endpoint, data: bytes) -> None:
    for _ in range(BATCH):
        await endpoint.send(data, SINK)
    await _echo(endpoint)


async def _connect(worker: aioucx.Worker, port: int, count: int) -> list[aioucx.Endpoint]:
    """Endpoints that have each exchanged a message."""
    endpoints: list[aioucx.Endpoint] = []
    while size := min(count - len(endpoints), WAVE):
        endpoints += await asyncio.gather(*(worker.connect(HOST, port) for _ in range(size)))
        await asyncio.gather(*map(_echo, endpoints[-size:]))
    return endpoints


async def _start(children: Children, job: Callable[..., Awaitable[None]], **arguments: int) -> Pipe:
    from bench import endpoints  # by its real name, not as `__main__`, for the child to import

    return await children.start(job.__name__, getattr(endpoints, job.__name__), **arguments)


async def stay_idle(parent: Pipe, port: int) -> None:
    """The process of the idle endpoints."""
    async with aioucx.Worker() as worker:
        parent.send(len(endpoints := await _connect(worker, port, IDLE_ENDPOINTS)))
        await endpoints[0].wait_closed()


async def serve(parent: Pipe) -> None:
    """The server's process: read from all endpoints, and say on request how much it has grown."""

    async def accept() -> None:
        accepted = []
        while True:
            accepted.append(await listener.accept())

    async def weigh() -> None:
        await parent.receive()
        parent.send(process.memory_info().rss - before)

    async with await aioucx.listen() as listener, asyncio.TaskGroup() as tasks:
        logging.getLogger("aioucx").setLevel(logging.ERROR)  # the client aborts in the end
        process = psutil.Process()
        before = process.memory_info().rss
        tasks.create_task(accept())
        tasks.create_task(weigh())
        parent.send(listener.port)
        while True:
            message = await listener.worker.recv()
            if message.tag == ECHO:
                await message.endpoint.send(message.data)


if __name__ == "__main__":
    app()
