"""What it costs to look inside a worker. Each command fails if its target is missed.

python -m bench.observing snapshots
python -m bench.observing tracing
"""

import asyncio
import logging
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial

import typer
import uvloop
from prometheus_client import CollectorRegistry, generate_latest

import aioucx
from aioucx.cli.children import child_processes
from aioucx.integrations.prometheus import Collector
from aioucx.units import KIB, MIB
from bench.endpoints import ECHO, HOST, MANY, ROUNDS, _connect, _echo, _seconds_each, _start, serve

MOST_SECONDS = 0.010  # for a snapshot or a scrape
MOST_COST = 0.02  # of tracing that is off
READS = 2  # in a round trip, each of which asks once whether it is traced
NEVER_SENT = 99  # a tag

app = typer.Typer(add_completion=False, no_args_is_help=True)


class _Untraced:
    """Stands in for a worker's driver, which asks itself whether it has a trace."""

    def __init__(self) -> None:
        self.trace = None


@app.command()
def snapshots() -> None:
    """Time `inspect()` and a scrape with 10,000 endpoints, idle and all stalled."""
    logging.getLogger("aioucx").setLevel(logging.ERROR)  # the abort at its end would warn
    raise typer.Exit(0 if uvloop.run(_time_snapshots()) else 1)


@app.command()
def tracing() -> None:
    """Time a round trip with a trace and without, and what is left of tracing when it is off."""
    raise typer.Exit(0 if uvloop.run(_time_tracing()) else 1)


async def _time_snapshots() -> bool:
    config = aioucx.Config(rndv_thresh=KIB)
    async with child_processes() as children, aioucx.Worker(config=config) as worker:
        endpoints = await _connect(worker, await (await _start(children, serve)).receive(), MANY)
        (registry := CollectorRegistry()).register(Collector(worker))
        looks = {
            "worker.inspect()": lambda: str(worker.inspect()),
            "ep.inspect()": lambda: str(endpoints[-1].inspect()),
            "scrape": lambda: generate_latest(registry),
        }
        print(f"{f'{MANY:,} endpoints, in ms':36}", *(f"{name:>17}" for name in looks))

        async def measure(state: str) -> float:
            await asyncio.sleep(0.5)
            times = [await _median_seconds(look) for look in looks.values()]
            print(f"{state:36}", *(f"{seconds * 1e3:17.2f}" for seconds in times))
            return max(times)

        slowest = [await measure("idle")]
        tasks: list[asyncio.Task[object]] = [
            asyncio.create_task(each.recv(NEVER_SENT)) for each in endpoints
        ]
        slowest.append(await measure("each with a receive that waits"))
        for each in endpoints:
            await each.send(b"never read", ECHO)
        slowest.append(await measure("and an unread message"))
        tasks += (asyncio.create_task(each.wait_closed()) for each in endpoints)
        slowest.append(await measure("and a wait_closed"))
        for task in tasks:
            task.cancel()
        tasks += (asyncio.create_task(each.send_am(0, bytes(KIB))) for each in endpoints)
        slowest.append(await measure("or a send that is never received"))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        worker.abort()
    return max(slowest) < MOST_SECONDS


async def _median_seconds(look: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        await asyncio.sleep(0.02)  # so that it finds the caches as a real look would
        started = time.perf_counter()
        look()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


async def _time_tracing() -> bool:
    with tempfile.TemporaryDirectory() as directory:
        config = aioucx.Config(trace=directory, trace_limit=1024 * MIB)
        async with (
            child_processes() as children,
            aioucx.Worker() as plain,
            aioucx.Worker(config=config) as traced,
        ):
            port = await (await _start(children, serve)).receive()
            steps = [partial(_echo, await each.connect(HOST, port)) for each in (plain, traced)]
            rounds = [[await _seconds_each(step) for step in steps] for _ in range(ROUNDS)]
    off, on = map(statistics.median, zip(*rounds, strict=True))
    # Too small to show in a race, so it is timed by itself, as Python runs it.
    asking = timeit.Timer("if driver.trace is not None: pass", globals={"driver": _Untraced()})
    cost = READS * min(asking.repeat(ROUNDS, 100_000)) / 100_000 / off
    print(f"A round trip takes {off * 1e6:.1f} us, and {on * 1e6:.1f} us with one side traced.")
    print(f"Asking whether to trace is {cost:.2%} of the first.")
    return cost < MOST_COST


if __name__ == "__main__":
    app()
