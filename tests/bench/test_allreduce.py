import json
import subprocess
import sys
from pathlib import Path


def test_a_short_race_times_both_sizes():
    options = "--ranks 2 --rounds 2 --seconds 0.01 --json"
    command = [sys.executable, "-m", "bench.allreduce", *options.split()]
    results = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    small, large = (results["seconds"][size]["aioucx"] for size in ("4", "26214400"))
    assert len(small) == len(large) == 2
    assert min(small + large) > 0
