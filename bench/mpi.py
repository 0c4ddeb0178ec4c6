"""Plays a blocking round with mpi4py, which spins on shared memory: the limit on one host.

MPI starts its own processes, so each round is `mpiexec -n 2 python -m bench.mpi JOB`.
"""

import importlib
import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import mpi4py

from bench.job import ROUND_GRACE, Job, Sample
from bench.patterns.base import p99
from bench.round import WARM_UP_SHARE, Span, figures
from bench.stacks.base import HOST, BlockingCall, BlockingLink

_SERVER, _CLIENT = 0, 1  # ranks


class Launcher:
    """The `mpiexec` of this environment, or else the one on the path."""

    version = mpi4py.__version__

    def __init__(self) -> None:
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if (mpiexec := shutil.which("mpiexec", path=path)) is None:
            raise ModuleNotFoundError(name="mpich")
        self._mpiexec = mpiexec

    def play(self, job: Job) -> Sample:
        limit = math.ceil(2 * job.seconds + ROUND_GRACE)
        launch = ["timeout", str(limit), self._mpiexec, "-hosts", HOST, "-n", "2"]
        command = [*launch, sys.executable, "-m", "bench.mpi", json.dumps(asdict(job))]
        output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)
        return json.loads(output.splitlines()[-1])


class RankLink(BlockingLink):
    """The calls for buffers, which do not pickle."""

    def __init__(self, world: Any, peer: int) -> None:
        self._world = world
        self._peer = peer

    def sender(self, payload: bytes) -> BlockingCall:
        return partial(self._world.Send, payload, self._peer)

    def receiver(self, size: int) -> BlockingCall:
        return partial(self._world.Recv, bytearray(size), self._peer)


def _be_a_rank(job: Job) -> None:
    from mpi4py import MPI  # importing it starts MPI

    world = MPI.COMM_WORLD
    pattern = importlib.import_module(f"bench.patterns.{job.pattern}")
    if world.rank == _SERVER:
        try:
            pattern.serve_blocking(job, RankLink(world, _CLIENT))
        except MPI.Exception as error:
            if error.Get_error_class() != MPI.ERR_TRUNCATE:
                raise
        return
    offer = pattern.prepare_blocking(job, RankLink(world, _SERVER))
    offer(job.seconds * WARM_UP_SHARE)
    tally = offer(job.seconds)
    tail = p99(tally.round_trips) if tally.round_trips else None
    sample = figures(job, [Span(tally.start, tally.stop, tally.messages, 0, 0, tail)])
    # CPU time is not measured: both ranks spin.
    print(json.dumps({name: sample[name] for name in sample if "cpu" not in name}), flush=True)
    # Too long a message ends the server's loop. An abort would leave shared memory behind.
    world.Send(bytes(job.size + 1), _SERVER)


if __name__ == "__main__":
    _be_a_rank(Job(**json.loads(sys.argv[1])))
