"""Fuzzing under AddressSanitizer: `python -m tests.fuzz.sanitized [SECONDS] [CORPUS]`.

It compiles a copy of the tree with GCC, runs the tests of the C code there, and then fuzzes.
The fuzzer sees no coverage inside compiled modules, so give it a corpus from the plain build.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import atheris
import typer

ROOT = Path(__file__).parents[2]
TESTS = ("tests/net/test_io.py", "tests/wire", "tests/fuzz", "tests/endings/test_intruders.py")
# `-static-libasan` leaves GCC's runtime out of a module: under it the fuzzer sees no coverage.
FLAGS = "-fsanitize=address -static-libasan -fno-omit-frame-pointer -O1 -g1"


def python(*arguments, cwd, **environment):
    command = [sys.executable, *arguments]
    if status := subprocess.run(command, cwd=cwd, env=os.environ | environment).returncode:
        raise typer.Exit(status)


def main(
    seconds: Annotated[int, typer.Argument(min=1, help="How long to fuzz.")] = 60,
    corpus: Annotated[
        Path | None, typer.Argument(exists=True, help="A directory that keeps inputs between runs.")
    ] = None,
):
    """Test and fuzz the compiled modules, with every access to memory checked."""
    with tempfile.TemporaryDirectory() as tree:
        for name in "aioucx", "bench", "tests":
            shutil.copytree(ROOT / name, Path(tree, name), ignore=shutil.ignore_patterns("*.so"))
        for name in "build_extensions.py", "pyproject.toml":
            shutil.copy(ROOT / name, tree)
        python("build_extensions.py", cwd=tree, CC="gcc", CFLAGS=FLAGS)
        checked = {
            "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
            "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=64",
            "PYTHONMALLOC": "malloc",  # Python's own pools would hide an overrun
            "PYTHONPATH": tree,
        }
        python("-c", "import aioucx; assert aioucx.COMPILED", cwd=tree, **checked)
        python("-m", "pytest", "-q", "--capture=sys", *TESTS, cwd=tree, **checked)
        directories = [corpus] if corpus else []
        python("-P", "-m", "tests.fuzz.run", str(seconds), *directories, cwd=None, **checked)


if __name__ == "__main__":
    typer.run(main)
