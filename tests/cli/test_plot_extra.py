"""Matplotlib is an extra, and a command that will need it says so before it starts its work."""

import sys
from pathlib import Path

import pytest

TRACE = Path(__file__).parents[1] / "release/stored/5b45fec/trace.jsonl"


@pytest.mark.parametrize("command", [["calibrate"], ["incast"], ["trace", TRACE]])
def test_without_matplotlib_a_plot_is_refused_at_once(run_command, monkeypatch, tmp_path, command):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = run_command(*command, "--plot", tmp_path / "plot.png")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(" -m pip install 'aioucx[plot]'\n")
