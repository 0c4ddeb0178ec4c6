"""No command warns in a healthy run, in its own process or in a child."""

import re
from pathlib import Path

import pytest

from aioucx import rpc
from aioucx.services.blocking import LoopThread

TRACE = Path(__file__).parents[1] / "release/stored/5b45fec/trace.jsonl"
INCAST = "incast --senders 2 --stall 100ms --duration 100ms --budget 2m --plot plot.png"
RANK = """
from aioucx import sync

with sync.join() as group:
    group.barrier()
    print(group.rank)
"""
PROGRESS = re.compile(r"\w+, \d+ s: [\d,]+ read, [\d.]+ MiB queued, [\d,]+ RNR NAKs\n")


class Methods:
    async def echo(self, value):
        return value

    async def count(self, stop):
        for number in range(stop):
            yield number


@pytest.fixture
def server():
    thread = LoopThread(methods := Methods(), "server")
    yield f"127.0.0.1:{thread.enter(lambda: rpc.serve(methods)).port}"
    thread.close()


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
        "call SERVER echo 1",
        "call SERVER count 2 --stream",
    ],
)
def test_stderr_has_nothing_but_progress(
    command, run_command, monkeypatch, tmp_path, caplog, request
):
    monkeypatch.setenv("PYTHONWARNINGS", "default")  # for the children
    monkeypatch.chdir(tmp_path)
    Path("trace.jsonl").symlink_to(TRACE)
    Path("rank.py").write_text(RANK)
    if "SERVER" in command:
        command = command.replace("SERVER", request.getfixturevalue("server"))
    ran = run_command(*command.split())
    assert (ran.returncode, PROGRESS.sub("", ran.stderr).strip()) == (0, "")
    assert not caplog.records
    assert ran.stdout
