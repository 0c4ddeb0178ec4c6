import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_short_race_gives_a_table_json_and_a_plot_and_judges_its_targets(tmp_path):
    options = "--stack aioucx,Streams --work one-core --path loopback --rounds 1 --seconds 20ms"
    run = bench(*options.split(), "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    assert "ratio to streams" in run.stdout
    assert (tmp_path / "races.png").read_bytes().startswith(b"\x89PNG")

    results = json.loads((tmp_path / "results.json").read_text())
    assert results["version"] == 1
    assert f"took {results['steal']:g}% of the CPU time" in run.stdout
    rates = {series["stack"]: series["rounds"][0]["rate"] for series in results["series"]}
    ratio = rates["aioucx"] / rates["streams"]
    limit = {"plain": 0.45, "compiled": 1.0}[results["builds"]["aioucx"]]
    assert f"targets of the {results['builds']['aioucx']} build" in run.stdout
    assert [
        (target["measure"], target["value"], target["met"]) for target in results["targets"]
    ] == [("ratio to streams", ratio, ratio >= limit)]


def test_an_unknown_stack_is_named():
    run = bench("--stack", "pigeon")
    assert run.returncode == 2
    assert "pigeon" in run.stderr
