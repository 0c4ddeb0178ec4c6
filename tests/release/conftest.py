"""The releases that today's code must stay compatible with, taken from the project's history."""

import contextlib
import subprocess
from pathlib import Path

import pytest

import aioucx
from tests.release.trees import Tree

RELEASES = ["54f210d"]  # to guard a later release, add its commit


@pytest.fixture(scope="session")
def today():
    with contextlib.closing(Tree(Path(aioucx.__file__).parents[1])) as tree:
        yield tree


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    # From a subdirectory, `git archive` would take only that.
    top = git("rev-parse", "--show-toplevel", cwd=Path(__file__).parent).decode().strip()
    subprocess.run(
        ["tar", "-x"], input=git("archive", request.param, cwd=top), cwd=root, check=True
    )
    with contextlib.closing(Tree(root)) as tree:
        yield tree


@pytest.fixture(params=["today-dials", "release-dials"])
def client_and_server(request, today, release):
    return (today, release) if request.param == "today-dials" else (release, today)


def git(*arguments, cwd):
    ran = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True)
    if ran.returncode:
        pytest.fail(f"these tests need a clone with its whole history: {ran.stderr.decode()}")
    return ran.stdout
