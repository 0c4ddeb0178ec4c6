"""A release's examples run on today's code."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TODAYS_EXAMPLES = Path(__file__).parents[2] / "examples"  # each has a test of its own
TIMEOUT = 100  # seconds
AT_ONCE = 3  # several of them mostly wait


def test_each_example_runs_to_its_end(release, today):
    def run(example):
        with subprocess.Popen(
            [sys.executable, example],
            env=os.environ | {"PYTHONPATH": str(today)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        ) as process:
            try:
                output, _ = process.communicate(timeout=TIMEOUT)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        failed = process.returncode or not output or re.search("Traceback|Warning:", output)
        return f"{example.name} ended with {process.returncode}:\n{output}" if failed else ""

    examples = sorted((release / "examples").glob("*.py"))
    assert examples
    unchanged = {example.read_bytes() for example in TODAYS_EXAMPLES.glob("*.py")}
    examples = [example for example in examples if example.read_bytes() not in unchanged]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        failures = "".join(pool.map(run, examples))
    assert not failures, failures
