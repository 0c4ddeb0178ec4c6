"""Runs programs on one version of aioucx. Two versions cannot share a process."""

import json
import os
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
REPORT = "report: "


class Tree:
    """A folder that holds a version of the `aioucx` package."""

    def __init__(self, root):
        self.root = root
        self._programs = {}

    def start(self, *arguments, **options):
        """Start Python on this version, with a pipe for its stdout and stderr together."""
        return subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | {"PYTHONPATH": str(self.root)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def program(self, name):
        """One of `programs/`. It is kept for the next test, unless it still owes a result."""
        if name in self._programs and self._programs[name].busy:
            self._programs.pop(name).close()
        if name not in self._programs:
            self._programs[name] = Program(self, name)
        return self._programs[name]

    def close(self):
        for program in self._programs.values():
            program.close()


class Program:
    """A process that takes requests, as `programs/serving.py` reads them."""

    def __init__(self, tree, name):
        self.busy = False
        self._root = tree.root
        self._process = tree.start(PROGRAMS / f"{name}.py", stdin=subprocess.PIPE)

    def request(self, *arguments):
        self.busy = True
        print(json.dumps(arguments), file=self._process.stdin, flush=True)

    def wait_for(self, start):
        """The rest of the next line that starts so."""
        for line in self._process.stdout:
            if line.startswith(start):
                return line.removeprefix(start)
            print(f"{self._root}: {line}", end="")
            assert not line.startswith(REPORT), f"it finished without saying {start!r}"
        raise AssertionError(f"the program on {self._root} ended with {self._process.wait()}")

    def result(self):
        report = json.loads(self.wait_for(REPORT))
        self.busy = False
        assert Path(report["package"]).parents[1] == self._root, "it imported the wrong version"
        return report["result"]

    def kill(self):
        self.busy = True
        self._process.kill()

    def close(self):
        with self._process:
            self.kill()
