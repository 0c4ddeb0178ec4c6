"""No command warns in a healthy run, in its own process or in a child."""

import re
from pathlib import Path

import pytest

TRACE = Path(__file__).parents[1] / "release/stored/5b45fec/trace.jsonl"
INCAST = "incast --senders 2 --stall 100ms --duration 100ms --budget 2m --plot plot.png"
RANK = """
from aioucx import sync

with sync.join() as group:
    group.barrier()
    print(group.rank)
"""
PROGRESS = re.compile(r"\w+, \d+ s: [\d,]+ read, [\d.]+ MiB queued, [\d,]+ RNR NAKs\n")


@pytest.mark.parametrize(
    "command",
    [
        "info",
        "perftest -l -n 20 -t tag_lat",
        "perftest -l -n 20 -t tag_bw -s 8,1m",
        "perftest -l -n 20 -t ucp_am_bw",
        "perftest -l -n 20 -t ucp_put_bw",
        "calibrate --rounds 1 --plot plot.png",
        INCAST,
        f"{INCAST} --stall-mode frozen",
        "trace trace.jsonl --plot plot.png",
        "run -n 2 rank.py",
    ],
)
def test_stderr_has_nothing_but_progress(command, run_command, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PYTHONWARNINGS", "default")  # for the children
    monkeypatch.chdir(tmp_path)
    Path("trace.jsonl").symlink_to(TRACE)
    Path("rank.py").write_text(RANK)
    ran = run_command(*command.split())
    assert (ran.returncode, PROGRESS.sub("", ran.stderr).strip()) == (0, "")
    assert not caplog.records
    assert ran.stdout
