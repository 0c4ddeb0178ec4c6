"""The releases whose programs must keep working, taken from the project's history."""

import subprocess
from pathlib import Path

import pytest

import aioucx

RELEASES = ["5b45fec"]  # to guard a later release, add its commit


@pytest.fixture(scope="session")
def today():
    """The folder that holds the `aioucx` package under test."""
    return Path(aioucx.__file__).parents[1]


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the files of a release."""
    root = tmp_path_factory.mktemp(request.param)
    # From a subdirectory, `git archive` would take only that.
    top = git("rev-parse", "--show-toplevel", cwd=Path(__file__).parent).decode().strip()
    archive = git("archive", request.param, "aioucx", "examples", cwd=top)
    subprocess.run(["tar", "-x"], input=archive, cwd=root, check=True)
    return root


def git(*arguments, cwd):
    ran = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True)
    if ran.returncode:
        pytest.fail(f"these tests need a clone with its whole history: {ran.stderr.decode()}")
    return ran.stdout
