import subprocess
import sys

import pytest

from aioucx.cli import main


@pytest.fixture
def run_command(monkeypatch, capfd):
    """Run `aioucx` in this process, which saves an interpreter's start."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["aioucx", *map(str, arguments)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def start_command():
    """Start `python -m aioucx` in a process group of its own, as a shell would."""
    started = []

    def start(*arguments):
        started.append(
            subprocess.Popen(
                [sys.executable, "-m", "aioucx", *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
