"""The subject of a test uses either API. Its peer is always a blocking worker in this process."""

import asyncio
import contextlib
import inspect
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import aioucx
from aioucx import sync
from aioucx.engine.lifecycle import jobs
from aioucx.testing import Relay
from tests.endings.apis import APIS, HOST

ROOT = Path(__file__).parents[2]
PYTHON = os.environ.get("ENDINGS_PYTHON", sys.executable)  # for the programs


@pytest.fixture(params=APIS)
def api(request):
    return APIS[request.param]


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector, name, obj):
    """An async test is run by its `api`, and so is hidden from pytest-asyncio."""
    if name.startswith("test_") and inspect.iscoroutinefunction(obj):

        def run(**fixtures):
            fixtures["api"].run(obj(**fixtures))

        run.__signature__ = inspect.signature(obj)
        run.__dict__.update(obj.__dict__)
        setattr(collector.obj, name, run)
        return collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=run)
    return None


@pytest.fixture
def peer():
    worker = sync.Worker(config=aioucx.Config(keepalive="50ms"))
    yield worker
    worker.abort()


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(jobs, "GRACE", 0.3)


@pytest.fixture
def make_relay():
    """`make_relay(port, **faults)` gives a relay that runs on a thread of its own."""
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    yield lambda port, **faults: run(stack.enter_async_context(Relay(HOST, port, **faults)))
    run(stack.aclose())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def start():
    """`start(name, *arguments)` gives the process of one of `programs/`."""
    with contextlib.ExitStack() as stack:

        def start(name, *arguments, options=()):
            command = [PYTHON, *options, "-m", f"tests.endings.programs.{name}"]
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = subprocess.Popen(
                [*command, *map(str, arguments)], cwd=ROOT, text=True, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
