"""Runs races: a runner for each stack, and their rounds in turn, so that noise falls on all."""

import json
import math
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import IO, Any

from bench.job import Job, Sample
from bench.namespace import NamespaceError, namespace
from bench.plan import PATHS, STACKS, WORKS, able_stacks, make_environment, make_job
from bench.results import Results, Series, strongest_peer
from bench.targets import decides_a_target

_PROJECT = pathlib.Path(__file__).parents[1]


@dataclass(frozen=True)
class Settings:
    """What the command line asks of every race."""

    stacks: Sequence[str]
    sizes: Sequence[int]
    rounds: int
    seconds: float
    rationed: bool  # whether a weaker peer that decides no target sits out rounds to save time
    ucxx_python: str
    baseline: str | None


class RunnerError(Exception):
    """A runner died. The message is all that it and its children printed."""


@dataclass
class _Runner:
    jobs: IO[bytes]
    reports: IO[bytes]
    log: IO[bytes]
    seconds_used: float = 0.0

    def report(self) -> Any:
        if line := self.reports.readline():
            return json.loads(line)
        self.log.seek(0)
        raise RunnerError(self.log.read().decode(errors="replace").strip())

    def play(self, job: Job) -> Sample:
        start = time.monotonic()
        self.jobs.write(json.dumps(asdict(job)).encode() + b"\n")
        sample: Sample = self.report()
        self.seconds_used += time.monotonic() - start
        return sample


class Referee:
    """Gathers `results`, race by race. `on_progress` hears what share of a race is done."""

    def __init__(self, settings: Settings, on_progress: Callable[[float], object]) -> None:
        self.results = Results()
        self._settings = settings
        self._on_progress = on_progress
        self._runners: dict[str, _Runner] = {}  # of the stacks that are still in this race

    def race(self, path: str, work: str) -> None:
        with ExitStack() as cleanup:
            try:
                enter = cleanup.enter_context(namespace(PATHS[path].namespace))
            except NamespaceError as error:
                if path != "loopback":
                    self.results.skipped[path] = str(error)
                    return
                enter = []
            self._runners = {}
            for name in able_stacks(path, work):
                if name not in self._settings.stacks or name in self.results.skipped:
                    continue
                if STACKS[name].exposed and not enter:
                    self.results.skipped[name] = "it listens on every address: needs a namespace"
                else:
                    self._runners[name] = cleanup.enter_context(self._start(name, work, enter))
            for name in list(self._runners):
                with self._dropped_on_failure(name, path, work):
                    self._greet(name)
            self._play_rounds(path, work)

    @contextmanager
    def _start(self, name: str, work: str, enter: list[str]) -> Iterator[_Runner]:
        stack, settings = STACKS[name], self._settings
        python = settings.ucxx_python if stack.real_ucx else sys.executable
        checkout = [settings.baseline] if name == "baseline" and settings.baseline else []
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                [*enter, python, "-m", "bench.runner", stack.adapter, *checkout],
                bufsize=0,
                cwd=_PROJECT,
                env=make_environment(stack, WORKS[work]) | os.environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            ) as process,
        ):
            assert process.stdin and process.stdout
            yield _Runner(process.stdin, process.stdout, log)

    def _greet(self, name: str) -> None:
        greeting = self._runners[name].report()
        if "missing" in greeting:
            self.results.skipped[name] = f"{greeting['missing']} is not installed"
            del self._runners[name]
        else:
            self.results.versions[name] = greeting["version"]
            if greeting["build"]:
                self.results.builds[name] = greeting["build"]

    def _play_rounds(self, path: str, work: str) -> None:
        settings = self._settings
        sizes = settings.sizes or WORKS[work].sizes
        jobs = [make_job(PATHS[path], WORKS[work], size, settings.seconds) for size in sizes]
        series = {(n, size): Series(path, work, n, size) for n in self._runners for size in sizes}
        for turn in range(settings.rounds):
            ration = turn * sum(job.seconds for job in jobs) if settings.rationed else math.inf
            leader = strongest_peer([each for each in series.values() if each.rounds])
            players = [
                name
                for name, runner in self._runners.items()
                if runner.seconds_used <= ration
                or decides_a_target(path, work, name)
                or (leader is not None and leader.stack == name)
            ]
            if turn % 2:
                players.reverse()  # so that no stack always follows the same one
            for done, job in enumerate(jobs):
                self._on_progress((turn + done / len(jobs)) / settings.rounds)
                for name in filter(self._runners.__contains__, players):
                    with self._dropped_on_failure(name, path, work):
                        series[name, job.size].rounds.append(self._runners[name].play(job))
        self.results.series += [each for each in series.values() if each.stack in self._runners]

    @contextmanager
    def _dropped_on_failure(self, name: str, path: str, work: str) -> Iterator[None]:
        try:
            yield
        except RunnerError as error:
            self.results.failed[f"{name} on {path} {work}"] = str(error)
            del self._runners[name]
