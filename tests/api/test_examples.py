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


def test_the_client_reconnects_and_gets_every_answer():
    output = run("reconnect.py")
    assert re.findall(r"squared is (\d+)", output) == ["1", "4", "9", "16", "25"]
    assert re.search(r"PeerLostError.*^connected$", output, re.DOTALL | re.MULTILINE)
