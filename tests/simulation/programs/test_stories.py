"""Whole programs keep the promises, and a seed gives one history."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import aioucx
from tests.simulation.programs.story import PARTS, Story

SEEDS = 200
OUTCOMES = {
    *("finished_call", "finished_count", "finished_stream", "finished_upload", "finished_two_way"),
    *("call was lost", "call timed out", "call was not connected", "read timed out"),
    *("missed some", "reconnected", "clean end", "producer failed", "talk was lost"),
    *("collective", "rank raised"),
}


def test_random_programs_keep_the_promises_and_meet_every_action_and_outcome():
    seen = Counter()
    for seed in range(SEEDS):
        (story := Story(seed)).run()
        seen += story.seen
    actions = {name for owner in (Story, *PARTS) for name in owner.ACTIONS}
    assert actions | OUTCOMES <= set(+seen)


def test_a_seed_gives_one_history_in_another_process_on_the_plain_build(tmp_path, capsys):
    ignore = shutil.ignore_patterns("*.so")
    shutil.copytree(Path(aioucx.__file__).parent, tmp_path / "aioucx", ignore=ignore)
    (tmp_path / "tests").symlink_to(Path(__file__).parents[2])
    code = (
        "import aioucx; assert not aioucx.COMPILED\n"
        "from tests.simulation.programs.story import Story\n"
        "for seed in range(1, 21): Story(seed, verbose=True).run()"
    )
    environment = os.environ | {"PYTHONHASHSEED": "4711"}
    command = sys.executable, "-c", code
    there = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    for seed in range(1, 21):
        Story(seed, verbose=True).run()
    assert there
    for line, expected in zip(capsys.readouterr().out.split("\n"), there.split("\n"), strict=True):
        assert line == expected


def test_a_broken_promise_names_its_seed(monkeypatch):
    monkeypatch.setattr("tests.simulation.programs.story.TIME_LIMIT", 0)
    with pytest.raises(AssertionError, match="never finished") as caught:
        Story(42).run()
    assert "seed=42" in caught.value.__notes__[0]
