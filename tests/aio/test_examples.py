"""The examples of plain messaging run, and print what they promise."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    command = [sys.executable, "-Wdefault", EXAMPLES / name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_echo_gets_its_replies_by_tag():
    assert run("echo.py") == "2 world\n1 hello\n"


def test_the_stale_ack_is_dropped_and_the_message_sent_again():
    output = run("stale_ack.py")
    before, replayed, healed = (
        [int(count) for count in re.findall(r"=(\d+)", line)] for line in output.splitlines()
    )
    assert replayed == [before[0] + 1, before[1]]
    assert healed[1] > replayed[1]
    assert "'new' arrived" in output


def test_one_byte_more_makes_a_rendezvous():
    assert run("two_protocols.py").endswith("eager_sends=1 rndv_sends=1\n")


def test_each_stall_is_shown_with_a_call_that_waits():
    scenes = run("stalls.py").split("== ")[1:]
    calls = [re.search(r"(\w+\(.*\)).* has waited", scene)[1] for scene in scenes]
    assert calls == ["send(tag=0x1f)", "send(tag=0x7)", "send(tag=0x0)", "recv()"]


def test_the_client_reconnects_and_gets_every_answer():
    output = run("reconnect.py")
    assert re.findall(r"squared is (\d+)", output) == ["1", "4", "9", "16", "25"]
    assert re.search(r"PeerLostError.*^connected$", output, re.DOTALL | re.MULTILINE)


def test_the_server_that_gets_sigterm_answers_every_request_that_was_sent():
    sent, answered, status = map(int, re.findall(r"-?\d+", run("graceful_stop.py")))
    assert sent == answered >= 100
    assert status == 0


def test_the_work_queue_gives_a_slow_worker_fewer_jobs_and_outlasts_two_that_fail():
    output = run("work_queue.py")
    assert "doomed died: its job is offered again\n" in output
    assert "stalled is late: its job is offered again\n" in output
    jobs = {name: int(count) for name, count in re.findall(r"(\w+) did (\d+) jobs", output)}
    assert 0 < jobs["slow"] < jobs["steady"] / 2
    assert output.endswith("9592 primes below 100000\n")
