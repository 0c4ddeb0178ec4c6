"""The README's small install: the library works, and the command says what it lacks."""

import importlib.metadata
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

import aioucx

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
[LINE] = re.findall(r"^pip install --no-deps .*", README, re.MULTILINE)
PROGRAM = re.search(r"^```python\n(.*?)^```", README, re.DOTALL | re.MULTILINE)[1]


def check(python, command, folder):
    def run(*arguments):
        return subprocess.run(arguments, cwd=folder, env={}, capture_output=True, text=True)

    echo = run(*python, "-c", f"import aioucx.testing\n{PROGRAM}")
    assert (echo.returncode, echo.stdout, echo.stderr) == (0, "hello\n", "")
    info = run(*command, "info")
    assert info.returncode == 1
    assert re.fullmatch(r"error: the aioucx command needs typer, .*pip install .*\n", info.stderr)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    advised = info.stderr.partition("pip install")[2].split()
    assert {*advised, *LINE.split()[4:]} == required


def test_the_packages_that_it_names_are_enough(tmp_path):
    (tmp_path / "aioucx").symlink_to(Path(aioucx.__file__).parent)
    for package in map(importlib.metadata.distribution, LINE.split()[4:]):
        for top in {file.parts[0] for file in package.files}:
            (tmp_path / top).symlink_to(package.locate_file(top))
    python = [sys.executable, "-S"]  # which hides everything else that is installed
    check(python, [*python, "-m", "aioucx"], tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_line_itself_installs_them(tmp_path):
    venv.create(tmp_path, with_pip=True)
    pip, *arguments = LINE.split()
    subprocess.run([tmp_path / "bin" / pip, *arguments], cwd=ROOT, check=True)
    check([tmp_path / "bin/python"], [tmp_path / "bin/aioucx"], tmp_path)
