import importlib.util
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
    verdicts = {each["measure"]: (each["value"], each["met"]) for each in results["targets"]}
    assert verdicts.pop("ratio to streams") == (ratio, ratio >= limit)
    assert verdicts == ({"ratio to picows": (None, None)} if limit == 1.0 else {})
    assert "beside the strongest peer" in run.stdout


@pytest.mark.parametrize(
    ("stack", "module", "work"),
    [
        ("aioucx", "aioucx", "blocking-64k"),
        ("picows", "picows", "64k"),
        ("pyzmq-ipc", "zmq", "blocking-rate"),
        ("zenoh", "zenoh", "blocking-rate"),
    ],
)
def test_a_stack_delivers_or_is_named_as_not_installed(stack, module, work):
    run = bench("--stack", stack, "--work", work, "--rounds", "1", "--seconds", "1ms", "--json")
    assert run.returncode == 0, run.stderr
    results = json.loads(run.stdout)
    if importlib.util.find_spec(module):
        assert results["series"][0]["rounds"][0]["rate"] > 0
    else:
        assert results["skipped"] == {stack: f"{module} is not installed"}


def test_an_unknown_stack_is_named():
    run = bench("--stack", "pigeon")
    assert run.returncode == 2
    assert "pigeon" in run.stderr
