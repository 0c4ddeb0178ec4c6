"""Imports one stack, then plays the rounds that arrive on stdin and reports each on stdout.

Usage: `python -m bench.runner ADAPTER [CHECKOUT]`. Both streams are lines of JSON. Between rounds
nothing of the stack runs, so one that polls takes no CPU from the others.
"""

import importlib
import json
import os
import sys
from functools import partial

from bench.job import Job


def main(adapter: str, *checkout: str) -> None:
    sys.path[:0] = checkout
    # UCX logs to stdout, so keep that stream for the reports and send the rest to stderr.
    reports = open(os.dup(sys.stdout.fileno()), "w", buffering=1)  # noqa: SIM115
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        if adapter == "ucx_perftest":
            perftest = importlib.import_module("bench.ucx_perftest").Perftest()
            version, build, play = perftest.version, None, perftest.play
        elif adapter == "mpi4py":
            launcher = importlib.import_module("bench.mpi").Launcher()
            version, build, play = launcher.version, None, launcher.play
        else:
            stack = importlib.import_module(f"bench.stacks.{adapter}").Stack()
            version, build = stack.version, stack.build
            play = partial(importlib.import_module("bench.round").play, stack)
    except ModuleNotFoundError as error:
        if adapter.startswith("aioucx"):
            raise  # a peer may be absent, but a broken aioucx is a failure
        print(json.dumps({"missing": error.name}), file=reports)
        return
    print(json.dumps({"version": version, "build": build}), file=reports)
    for line in sys.stdin:
        print(json.dumps(play(Job(**json.loads(line)))), file=reports)


if __name__ == "__main__":
    main(*sys.argv[1:])
