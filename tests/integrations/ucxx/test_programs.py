"""The programs that `compare.py` runs on real ucxx, the example and the guide's tables."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import aioucx.integrations.ucxx as ucxx
from aioucx.integrations.ucxx._endpoint import Endpoint
from aioucx.integrations.ucxx._listener import Listener

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[3]
GUIDES = ROOT / "docs/how-to"


def run(*arguments, logs=False):
    result = subprocess.run(
        [sys.executable, "-W", "error", *arguments], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    assert logs or result.stderr == ""
    return result.stdout


@pytest.mark.parametrize("name", sorted(path.stem for path in PROGRAMS.glob("*.txt")))
def test_program_prints_what_it_prints_on_real_ucxx(name, monkeypatch):
    monkeypatch.setenv("UCX_KEEPALIVE_INTERVAL", "100ms")
    output = run(PROGRAMS / f"{name}.py", logs=name == "listeners")
    assert output == (PROGRAMS / f"{name}.txt").read_text()


@pytest.mark.parametrize(
    ("heading", "owner"), [("Module", ucxx), ("Endpoint", Endpoint), ("Listener", Listener)]
)
def test_table_lists_the_names_that_exist_and_the_programs_use_them_all(heading, owner):
    section = (GUIDES / "from-ucxx.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \| (?:same|different) \|", section, re.MULTILINE)
    listed = set(re.findall(r"\w+", " ".join(rows)))
    public = getattr(owner, "__all__", [name for name in vars(owner) if name[0] != "_"])
    assert listed == set(public)
    nodes = ast.walk(ast.parse("".join(path.read_text() for path in PROGRAMS.glob("*.py"))))
    assert listed <= {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def test_ported_example_multiplies_its_matrix():
    output = run(ROOT / "examples/ucxx_port.py")
    assert output == "[[500000.0, 1000000.0], [1000000.0, 2000000.0]]\n"
