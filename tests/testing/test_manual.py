"""The page on simulation does what it says, and so does its example."""

import re
import runpy
from pathlib import Path

from aioucx.testing import simulate

ROOT = Path(__file__).parents[2]


def test_some_seeds_find_the_retry_bug_and_none_does_after_the_remedy():
    page = (ROOT / "docs/how-to/testing.md").read_text()
    test, remedy, *_ = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    names = {"__name__": "test_bank"}
    exec(test, names)
    faults = {"loss": "4%", "delay": "20ms"}
    balances = [simulate(names["ten_deposits"], seed=seed, **faults) for seed in range(20)]
    assert 11 in balances
    assert balances.count(10) > 10
    exec(remedy, names)
    for seed in range(20):
        names["test_each_deposit_counts_once"](seed)


def test_the_example_drops_the_stale_ack_and_prints_the_same_each_time(capsys):
    outputs = []
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples/simulated_reset.py"))
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert re.findall(r"=(\d+)", outputs[0]) == ["0", "1", "1"]
    assert "'new' arrived" in outputs[0]
