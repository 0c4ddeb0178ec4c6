"""With logging unconfigured, a crash and a possible loss reach stderr, and nothing else does."""

import subprocess
import sys

import pytest

from tests.conftest import PROGRAMS

LOUD = {
    "crash": ["a handler failed", "Traceback", "ZeroDivisionError"],
    "active_crash": ["an active-message handler failed", "Traceback", "ZeroDivisionError"],
    "discard": ["messages unread", "count=2"],
    "undelivered_reply": ["messages may be lost", "close_timeout"],
    "outlasted_shutdown": ["outlast the shutdown", "count=1"],
}
QUIET = [
    "raised_loss",
    "vanishing_peers",
    "refusal",
    "close_in_the_background",
    "exit_in_an_active_handler",
]


@pytest.fixture(scope="module")
def stderr():
    """What each scene wrote."""
    command = sys.executable, "-Wdefault", PROGRAMS / "mishaps.py", *LOUD, *QUIET
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return dict(part.split("\n", 1) for part in result.stderr.split("scene ")[1:])


@pytest.mark.parametrize("scene", LOUD)
def test_what_the_program_cannot_know_reaches_stderr(stderr, scene):
    assert all(text in stderr[scene] for text in LOUD[scene]), stderr[scene]
    assert ("Traceback" in stderr[scene]) == ("Traceback" in LOUD[scene])


@pytest.mark.parametrize("scene", QUIET)
def test_all_else_stays_off_stderr(stderr, scene):
    assert stderr[scene] == ""
