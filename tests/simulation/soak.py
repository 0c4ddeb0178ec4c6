"""Run many seeds of a model check: `python -m tests.simulation.soak --help`."""

import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

import aioucx
from tests.simulation.liveness import LiveWorld
from tests.simulation.programs.story import Story
from tests.simulation.world import World

SEEDS_PER_BATCH = 50
LIVE_EVERY = 33  # seeds; one of these costs as much as seven others


def failure_of(seed, trace=False, programs=False):
    """What went wrong with a seed, and how to see it again; or `None`."""
    kind = Story if programs else World if seed % LIVE_EVERY else LiveWorld
    try:
        kind(seed, trace).run()
    except Exception:
        options = f"{'--programs ' * programs}--first {seed} --seeds 1 --trace"
        replay = f"python -m tests.simulation.soak {options}"
        build = "compiled" if aioucx.COMPILED else "plain"  # only the plain one is interrupted
        return f"{traceback.format_exc()}Seed {seed} failed. Replay on the {build} build: {replay}"
    return None


def soak(
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to run.")] = 100_000,
    first: Annotated[int, typer.Option(min=0, help="The first of them.")] = 0,
    jobs: Annotated[int, typer.Option(min=1, help="Processes to use.")] = os.cpu_count() or 1,
    trace: Annotated[bool, typer.Option(help="Print every action and datagram.")] = False,
    programs: Annotated[bool, typer.Option(help="Run whole programs, not engines.")] = False,
):
    """Check the promises in simulated histories, one for each seed."""
    failed = 0
    with ProcessPoolExecutor(1 if trace else jobs) as pool:
        check = partial(failure_of, trace=trace, programs=programs)
        outcomes = pool.map(check, range(first, first + seeds), chunksize=SEEDS_PER_BATCH)
        for failure in track(outcomes, "Seeds", seeds, console=Console(stderr=True), disable=trace):
            if failure:
                failed += 1
                print(failure, flush=True)
    print(f"Seeds {first} to {first + seeds - 1}: {failed} failed.")
    raise typer.Exit(1 if failed else 0)


if __name__ == "__main__":
    typer.run(soak)
