"""A second run of each test with TLS, child processes for `programs/`, and a port that refuses."""

import asyncio
import socket
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from tests.certificates import key_file

PROGRAMS = Path(__file__).parent / "programs"
# Here one case of each test has its second run in the quick suite. The rest are in the slow one.
QUICK_WITH_TLS = {"cancellation", "credit", "delivery", "reset"}


def pytest_generate_tests(metafunc):
    if not metafunc.definition.get_closest_marker("without_tls"):
        cases = pytest.param(False, id=pytest.HIDDEN_PARAM), pytest.param(True, id="tls")
        metafunc.parametrize("with_tls", cases, indirect=True)


@pytest.hookimpl(tryfirst=True)  # before the slow tests are left out
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("with_tls"):
            topic = item.path.stem.removeprefix("test_")
            if topic not in QUICK_WITH_TLS or item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)


@pytest.fixture(autouse=True)
def with_tls(request, monkeypatch):
    if getattr(request, "param", False):
        monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())


@pytest.fixture
def spawn(cleanup):
    """`await spawn(name, *arguments)` starts a program, which is killed after the test."""

    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.communicate()

    async def start(name, *arguments, prefix=()):
        command = *prefix, sys.executable, "-Wdefault", "-u", PROGRAMS / f"{name}.py", *arguments
        process = await asyncio.create_subprocess_exec(*map(str, command), stdout=PIPE, stderr=PIPE)
        cleanup.push_async_callback(end, process)
        return process

    return start


@pytest.fixture
def closed_port():
    """A port that the kernel reports as closed, and that nobody else can take meanwhile."""
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", 0))
        holder.connect(holder.getsockname())
        yield holder.getsockname()[1]
