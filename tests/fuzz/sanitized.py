"""The compiled build under AddressSanitizer: `python -m tests.fuzz.sanitized [SECONDS]`.

It compiles a copy of the tree with GCC, runs the tests of the C code there, and then fuzzes.
A finding of the fuzzer is saved in the current directory.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

ROOT = Path(__file__).parents[2]
TESTS = ("tests/net/test_io.py", "tests/wire", "tests/fuzz")
FLAGS = "-fsanitize=address -fno-omit-frame-pointer -O1 -g1"


def python(*arguments, cwd, **environment):
    command = [sys.executable, *arguments]
    if status := subprocess.run(command, cwd=cwd, env=os.environ | environment).returncode:
        raise typer.Exit(status)


def main(seconds: Annotated[int, typer.Argument(min=1, help="How long to fuzz.")] = 60):
    """Test and fuzz the compiled modules, with every access to memory checked."""
    with tempfile.TemporaryDirectory() as tree:
        for name in "aioucx", "bench", "tests":
            shutil.copytree(ROOT / name, Path(tree, name), ignore=shutil.ignore_patterns("*.so"))
        for name in "build_extensions.py", "pyproject.toml":
            shutil.copy(ROOT / name, tree)
        python("build_extensions.py", cwd=tree, CC="gcc", CFLAGS=FLAGS)
        runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True)
        checked = {
            # The sanitizer must find C++'s library at its start, as atheris throws exceptions.
            "LD_PRELOAD": f"{runtime.strip()} libstdc++.so.6",
            "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=64",
            "PYTHONMALLOC": "malloc",  # Python's own pools would hide an overrun
            "PYTHONPATH": tree,
        }
        python("-c", "import aioucx; assert aioucx.COMPILED", cwd=tree, **checked)
        python("-m", "pytest", "-q", "--capture=sys", *TESTS, cwd=tree, **checked)
        python("-P", "-m", "tests.fuzz.run", str(seconds), cwd=None, **checked)


if __name__ == "__main__":
    typer.run(main)
