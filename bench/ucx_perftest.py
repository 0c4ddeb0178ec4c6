"""Plays one round with UCX's own benchmark, in C: the ceiling for UCX over TCP."""

import csv
import importlib
import os
import subprocess
from pathlib import Path

from bench.job import ROUND_GRACE, Job, Sample
from bench.stacks.base import HOST

_TRIAL_BYTES = 16 << 20
_TRIAL_ITERATIONS = 100
_GROWTH = 8
_WARM_UP_SHARE = 0.2
_MICROSECOND = 1e-6


class Perftest:
    """The `ucx_perftest` that comes with ucxx's `libucx` package."""

    def __init__(self) -> None:
        libucx = importlib.import_module("libucx")
        self.version: str = libucx.__version__
        self._home = Path(libucx.__path__[0])
        self._counts: dict[int, int] = {}  # iterations that fill a round, by size

    def play(self, job: Job) -> Sample:
        """Run a round.

        The tool takes a count and not a time, so the count grows until a run fills half a round.
        It grows in steps, as a short run on a lossy path may meet no loss and look far too fast.
        """
        trial = min(_TRIAL_ITERATIONS, max(_TRIAL_BYTES // job.size, 1))
        count = self._counts.get(job.size, trial)
        while True:
            sample = self._run(job, count)
            each = sample["round_trip"] if job.pattern == "pingpong" else 1 / sample["rate"]
            if count * each >= job.seconds / 2:
                self._counts[job.size] = count
                return sample
            count = min(count * _GROWTH, round(job.seconds / each))

    def _run(self, job: Job, iterations: int) -> Sample:
        test = "tag_lat" if job.pattern == "pingpong" else "tag_bw"
        warm_up = max(round(iterations * _WARM_UP_SHARE), 1) if job.warm_up else 0
        options = f"-t {test} -s {job.size} -n {iterations} -w {warm_up} -R 99 -f -v".split()
        limit = str(2 * job.seconds + ROUND_GRACE)
        command = ["timeout", limit, "stdbuf", "-oL", str(self._home / "bin/ucx_perftest")]
        env = os.environ | {"LD_LIBRARY_PATH": str(self._home / "lib")}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                server.stdout.readline()  # it says that it is waiting for a connection
                output = subprocess.check_output([*command, HOST, *options], env=env, text=True)
            finally:
                server.terminate()
        (row,) = csv.DictReader(output.splitlines()[-2:])
        if job.pattern == "pingpong":
            # Its latencies are half a round trip.
            round_trip = 2 * float(row["overall_lat"]) * _MICROSECOND
            p99 = 2 * float(row["99.0_percentile_lat"]) * _MICROSECOND
            return {"round_trip": round_trip, "p99": p99}
        rate = 1 / (float(row["overall_lat"]) * _MICROSECOND)
        return {"rate": rate, "bandwidth": rate * job.size}
