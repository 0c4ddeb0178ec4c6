"""`AIOUCX_KEY_FILE` covers the commands and their children, which never show the key."""

import asyncio
from pathlib import Path

import pytest

from tests.certificates import key_file

COMMANDS = [
    pytest.param("info --json", 0),
    pytest.param("perftest -l -n 100 --json", 1),
    pytest.param("incast --senders 1 --modes credit --stall 0.1 --duration 0.1 --json", 2),
    pytest.param("calibrate --rounds 1 --json", 1, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("command", "count"), COMMANDS)
def test_a_command_passes_on_the_path_and_never_the_key(run_command, monkeypatch, command, count):
    children, start = [], asyncio.create_subprocess_exec

    def noted_start(*arguments, **options):
        children.append(" ".join(arguments))
        return start(*arguments, **options)

    monkeypatch.setattr(asyncio, "create_subprocess_exec", noted_start)
    monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())
    ran = run_command(*command.split())
    assert ran.returncode == 0, ran.stderr
    assert [key_file() in each for each in children] == [True] * count
    key = Path(key_file()).read_text().splitlines()[1]
    assert key not in "".join([ran.stdout, ran.stderr, *children])


def test_a_bad_file_is_one_line_of_error(run_command, monkeypatch, tmp_path):
    monkeypatch.setenv("AIOUCX_KEY_FILE", str(tmp_path))
    ran = run_command("perftest", "-l")
    assert ran.returncode and "AIOUCX_KEY_FILE" in ran.stderr and "cannot be read" in ran.stderr
    assert "Traceback" not in ran.stderr
