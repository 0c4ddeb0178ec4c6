"""Runs races: a runner for each stack, and their rounds in turn, so that noise falls on all."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import IO, Any

from bench.job import Job, Sample
from bench.namespace import NamespaceError, namespace
from bench.plan import PATHS, STACKS, WORKS, make_job
from bench.results import Results, Series

_PROJECT = pathlib.Path(__file__).parents[1]


@dataclass(frozen=True)
class Settings:
    """What the command line asks of every race."""

    stacks: Sequence[str]
    sizes: Sequence[int]
    rounds: int
    seconds: float
    ucxx_python: str
    baseline: str | None


class RunnerError(Exception):
    """A runner died. The message is all that it and its children printed."""


@dataclass(frozen=True)
class _Runner:
    jobs: IO[bytes]
    reports: IO[bytes]
    log: IO[bytes]

    def report(self) -> Any:
        if line := self.reports.readline():
            return json.loads(line)
        self.log.seek(0)
        raise RunnerError(self.log.read().decode(errors="replace").strip())

    def play(self, job: Job) -> Sample:
        self.jobs.write(json.dumps(asdict(job)).encode() + b"\n")
        return dict(self.report())


class Referee:
    """Gathers `results`, race by race. `on_progress` hears what share of a race is done."""

    def __init__(self, settings: Settings, on_progress: Callable[[float], object]) -> None:
        self.results = Results()
        self._settings = settings
        self._on_progress = on_progress

    def race(self, path: str, work: str) -> None:
        fit = set(self._settings.stacks) & set(PATHS[path].stacks) & set(WORKS[work].stacks)
        with ExitStack() as cleanup:
            try:
                enter = cleanup.enter_context(namespace(PATHS[path].namespace))
            except NamespaceError as error:
                if path != "loopback":
                    self.results.skipped[path] = str(error)
                    return
                enter = []
            runners = {}
            for name in sorted(fit - self.results.skipped.keys(), key=list(STACKS).index):
                if STACKS[name].real_ucx and not enter:
                    self.results.skipped[name] = "it listens on every address: needs a namespace"
                else:
                    runners[name] = cleanup.enter_context(self._start(name, enter))
            self._play_rounds(path, work, runners)

    @contextmanager
    def _start(self, name: str, enter: list[str]) -> Iterator[_Runner]:
        stack, settings = STACKS[name], self._settings
        python = settings.ucxx_python if stack.real_ucx else sys.executable
        checkout = [settings.baseline] if name == "baseline" and settings.baseline else []
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                [*enter, python, "-m", "bench.runner", stack.adapter, *checkout],
                bufsize=0,
                cwd=_PROJECT,
                env={**stack.env, **os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            ) as process,
        ):
            assert process.stdin and process.stdout
            yield _Runner(process.stdin, process.stdout, log)

    def _play_rounds(self, path: str, work: str, runners: dict[str, _Runner]) -> None:
        @contextmanager
        def dropped_on_failure(name: str) -> Iterator[None]:
            try:
                yield
            except RunnerError as error:
                self.results.failed[f"{name} on {path} {work}"] = str(error)
                del runners[name]

        for name in list(runners):
            with dropped_on_failure(name):
                greeting = runners[name].report()
                if "missing" in greeting:
                    self.results.skipped[name] = f"{greeting['missing']} is not installed"
                    del runners[name]
                else:
                    self.results.versions[name] = greeting["version"]

        sizes = self._settings.sizes or WORKS[work].sizes
        series = {
            (name, size): Series(path, work, name, size) for name in runners for size in sizes
        }
        heats = [(turn, size) for turn in range(self._settings.rounds) for size in sizes]
        for done, (turn, size) in enumerate(heats):
            self._on_progress(done / len(heats))
            job = make_job(PATHS[path], WORKS[work], size, self._settings.seconds)
            # Every other round runs backwards, so that no stack always follows the same one.
            for name in list(runners)[:: -1 if turn % 2 else 1]:
                with dropped_on_failure(name):
                    series[name, size].rounds.append(runners[name].play(job))
        self.results.series += [each for each in series.values() if each.stack in runners]
