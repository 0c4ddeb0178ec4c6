"""Standby threads under stress: nothing is lost or hangs, and no thread is left."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("seed", "rounds"),
    [(0, 4), pytest.param(4, 200, marks=[pytest.mark.slow, pytest.mark.timeout(900)])],
)
def test_engines_change_hands_amid_cancellations_closes_and_forks(seed, rounds):
    program = Path(__file__).with_name("stress.py")
    command = sys.executable, "-Wdefault", program, str(seed), str(rounds)
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    handovers, forks = map(int, result.stdout.split())
    assert handovers > 10 * rounds and forks
