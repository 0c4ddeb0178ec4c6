"""`aioucx run`, and the programs of the manual that it starts."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from aioucx.cli import run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(tmp_path):
    def write(text):
        (path := tmp_path / "script.py").write_text(text)
        return path

    return write


def test_each_rank_gets_torchrun_s_variables_and_the_script_s_arguments(run_command, script):
    program = script("import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1:]]))")
    result = run_command("run", "-n", 3, "--label", program, "-n", 7, "--label")
    assert (result.returncode, result.stderr) == (0, "")
    said = [json.loads(line[4:]) for line in sorted(result.stdout.splitlines())]
    for rank, (variables, arguments) in enumerate(said):
        assert variables["RANK"] == variables["LOCAL_RANK"] == str(rank)
        assert variables["WORLD_SIZE"] == variables["LOCAL_WORLD_SIZE"] == "3"
        assert arguments == ["-n", "7", "--label"]
    assert len(said) == 3
    assert len({(each["MASTER_PORT"], each["TORCHELASTIC_RUN_ID"]) for each, _ in said}) == 1


def test_labels_keep_the_two_streams_apart_and_end_a_last_line(run_command, script):
    program = script("import sys; print('a\\nb', end=''); print('c', file=sys.stderr)")
    result = run_command("run", "-n", 1, "--label", program)
    assert (result.stdout, result.stderr) == ("[0] a\n[0] b\n", "[0] c\n")


def test_a_module_can_be_run_and_a_missing_script_is_one_error(run_command):
    assert "Beautiful" in run_command("run", "-n", 1, "-m", "this").stdout
    assert run_command("run", "missing.py").stderr == "error: there is no script missing.py\n"
    assert "leave out the interpreter" in run_command("run", "python3", "job.py").stderr


def test_when_a_rank_dies_the_rest_get_a_grace_and_are_then_stopped(
    run_command, script, monkeypatch
):
    monkeypatch.setattr(run, "_GRACE_SECONDS", 0.3)
    monkeypatch.setattr(run, "_STOP_SECONDS", 0.1)
    program = script("""
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.environ["RANK"] == "1":
    os.kill(os.getpid(), signal.SIGKILL)
time.sleep(100)
""")
    before, started = psutil.Process().children(), time.monotonic()
    result = run_command("run", program)
    assert 0.3 < time.monotonic() - started < 50
    assert (result.returncode, result.stderr) == (1, "error: rank 1 died of signal 9 (Killed)\n")
    assert set(psutil.Process().children()) <= set(before)


def test_the_rank_that_failed_is_named_though_another_exits_first(run_command, script):
    program = script("""
import psutil, os, sys, time
from aioucx import sync
try:
    with sync.join() as group:
        pids = group.allgather(os.getpid())
        if group.rank == 1:
            raise KeyError
        group.barrier()
except KeyError:
    while psutil.pid_exists(pids[0]):
        time.sleep(0.01)
    sys.exit(3)
""")
    result = run_command("run", program)
    assert "PeerLostError: rank 1 failed: KeyError" in result.stderr
    assert result.stderr.endswith("error: rank 1 exited with status 3\n")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_the_ranks_end_with_the_command(start_command, script, number, status):
    program = script("import os, time; os.write(1, b'ready\\n'); time.sleep(100)")
    command = start_command("run", program)
    assert [command.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    command.send_signal(number)
    _, errors = command.communicate(timeout=50)  # which waits for the ranks, as they have its pipes
    assert command.returncode == status
    assert errors.count("KeyboardInterrupt") == (2 if number == signal.SIGINT else 0)


def test_a_process_that_has_got_the_id_of_a_finished_rank_is_left_alone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:
        run._signal([SimpleNamespace(pid=other.pid, returncode=0)], signal.SIGKILL)
    assert other.returncode == 0


def test_the_manual_s_first_group_prints_the_text_below_it(run_command, script):
    page = (ROOT / "docs/how-to/groups.md").read_text()
    program, output = re.search(
        r"```python\n(.*?)```\s+```console\n.*?\n(.*?)```", page, re.S
    ).groups()
    result = run_command("run", "-n", 4, script(program))
    assert (result.returncode, result.stdout, result.stderr) == (0, output, "")


def test_the_parameter_server_s_trainers_converge_and_hide_exchanges(run_command):
    result = run_command("run", "-n", 5, ROOT / "examples/parameter_server.py")
    assert (result.returncode, result.stderr) == (0, "")
    hidden = [int(count) for count in re.findall(r"(\d+) of 12 exchanges", result.stdout)]
    assert len(hidden) == 4 and any(hidden)
    assert float(re.search(r"off by (\S+)%", result.stdout)[1]) < 10
