"""Race `allreduce` beside torch's gloo and mpi4py: `python -m bench.allreduce`.

The same processes run every stack, in turns. A peer that is not installed is skipped, and so is
mpi4py without `mpiexec`. It fails if a result is wrong; a missed target does not change its status.
"""

import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.table import Table

from aioucx import sync
from aioucx.cli.console import build_name, print_json, print_note, stdout
from aioucx.cli.run import free_port
from aioucx.units import MIB, about_time, format_size

TARGETS = {4: 0.5, 25 * MIB: 0.9}  # by size in bytes: the most time, as a ratio to gloo
TARGET_RANKS = 4

Times = dict[str, list[float]]  # by stack, each round's seconds for one call


def main(
    ranks: Annotated[int, typer.Option(min=2)] = TARGET_RANKS,
    rounds: Annotated[int, typer.Option(min=1)] = 7,
    seconds: Annotated[float, typer.Option(help="For each stack in a round.")] = 0.4,
    as_json: Annotated[bool, typer.Option("--json")] = False,
    as_rank: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Time a sum of float32 arrays in place, over processes on this host."""
    if as_rank:
        _be_a_rank(rounds, seconds)
        return
    results = {int(size): times for size, times in _launch(ranks, rounds, seconds).items()}
    for stack in sorted({"gloo", "mpi4py"} - results[4].keys()):
        print_note(f"skipped {stack}, which is not installed")
    if as_json:
        print_json({"build": build_name(), "ranks": ranks, "seconds": results}, version=1)
    else:
        stdout.print(_table(results, ranks))


def _launch(ranks: int, rounds: int, seconds: float) -> dict[str, Times]:
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if importlib.util.find_spec("mpi4py") and (mpiexec := shutil.which("mpiexec", path=path)):
        launcher = [mpiexec, "-n", str(ranks), sys.executable]
    else:
        launcher = [sys.executable, "-m", "aioucx", "run", "-n", str(ranks)]
    options = ["--as-rank", "--rounds", str(rounds), "--seconds", str(seconds)]
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    variables |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [*launcher, "-m", "bench.allreduce", *options]
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    return json.loads(output.splitlines()[-1])


def _table(results: dict[int, Times], ranks: int) -> Table:
    table = Table("size", "stack", "median", "range", "ratio to gloo", "target", box=None)
    table.title = f"allreduce on {ranks} ranks, {build_name()}"
    for size, times in results.items():
        for stack, each in times.items():
            median, verdict = statistics.median(each), ""
            ratio = median / statistics.median(times["gloo"]) if "gloo" in times else None
            if ratio and stack == "aioucx" and ranks == TARGET_RANKS:
                verdict = f"{TARGETS[size]}: {'met' if ratio <= TARGETS[size] else 'missed'}"
            spread = f"{about_time(min(each))} to {about_time(max(each))}"
            shown = f"{ratio:.2f}" if ratio else ""
            table.add_row(format_size(size), stack, about_time(median), spread, shown, verdict)
    return table


def _be_a_rank(rounds: int, seconds: float) -> None:
    with sync.join() as group, ExitStack() as cleanup:
        stacks = {"aioucx": group.allreduce} | _peers(group, cleanup)
        results = {size: _race(group, stacks, size, rounds, seconds) for size in TARGETS}
        if group.rank == 0:
            print(json.dumps(results))


def _peers(group: sync.Group, cleanup: ExitStack) -> dict[str, Callable[[np.ndarray], object]]:
    peers = {}
    if importlib.util.find_spec("torch"):
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo", rank=group.rank, world_size=group.size)
        cleanup.callback(dist.destroy_process_group)
        peers["gloo"] = lambda array: dist.all_reduce(torch.from_numpy(array))
    if importlib.util.find_spec("mpi4py") and "WORLD_SIZE" not in os.environ:
        from mpi4py import MPI

        peers["mpi4py"] = lambda array: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, array)
    return peers


def _race(
    group: sync.Group, stacks: dict[str, Callable], size: int, rounds: int, seconds: float
) -> Times:
    array = np.empty(size // 4, np.float32)

    def one_round(allreduce: Callable, count: int) -> float:
        """The slowest rank's mean time for a call. One more call checks the result."""
        array[:] = 0  # which stays finite, however often it is summed
        group.barrier()
        start = time.perf_counter()
        for _ in range(count):
            allreduce(array)
        elapsed = time.perf_counter() - start
        array[:] = group.rank + 1
        allreduce(array)
        if not (array == group.size * (group.size + 1) / 2).all():
            raise RuntimeError("a sum is wrong")
        return max(group.allgather(elapsed / count))

    # The first round warms up, and tells how many calls fill one.
    counts = {name: max(1, int(seconds / one_round(call, 3))) for name, call in stacks.items()}
    times: Times = {name: [] for name in stacks}
    for _ in range(rounds):
        for name, call in stacks.items():
            times[name].append(one_round(call, counts[name]))
    return times


if __name__ == "__main__":
    typer.run(main)
