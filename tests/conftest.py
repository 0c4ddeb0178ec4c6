"""Connected endpoints on loopback, child processes, and the conditions that tests run under."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest
import uvloop

import aioucx
from aioucx.testing import Relay
from tests.certificates import key_file

PROGRAMS = Path(__file__).parent / "aio" / "programs"

# The async tests of these directories run with eager tasks where Python has them (3.12 and later).
# That is in place of ordinary tasks, which CI's run on Python 3.11 covers, at no cost in time.
EAGER_DIRECTORIES = ["aio", "base", "integrations", "services"]
# The tests of these directories run a second time, with a key file.
TLS_DIRECTORIES = ["aio", "base"]
# Here one case of each test has its second run in the quick suite. The rest are in the slow one.
QUICK_WITH_TLS = {"cancellation", "credit", "delivery", "reset"}


def directory_of(node):
    return node.path.relative_to(Path(__file__).parent).parts[0]


def pytest_configure():
    # A script's background job starts with SIGINT ignored, and the programs that the tests
    # interrupt would inherit that. They do not inherit a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    if directory_of(test) in TLS_DIRECTORIES and not test.get_closest_marker("without_tls"):
        cases = pytest.param(False, id=pytest.HIDDEN_PARAM), pytest.param(True, id="tls")
        metafunc.parametrize("with_tls", cases, indirect=True)


@pytest.hookimpl(tryfirst=True)  # before the slow tests are left out
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("with_tls"):
            test = item.function, item.callspec.params.get("api")
            topic = item.path.stem.removeprefix("test_")
            if topic not in QUICK_WITH_TLS or test in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(test)


def pytest_collection_finish():
    # Otherwise each full collection walks every test, and all of Dask and NumPy.
    gc.collect()
    gc.freeze()


def pytest_asyncio_loop_factories(item):
    stock = {"asyncio": asyncio.new_event_loop}
    opted_in = directory_of(item) in EAGER_DIRECTORIES
    eager = {"eager": eager_loop} if opted_in and hasattr(asyncio, "eager_task_factory") else {}
    if "each_loop" in item.fixturenames:
        return stock | eager | {"uvloop": uvloop.new_event_loop}
    return eager or stock


def eager_loop():
    loop = asyncio.new_event_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


@pytest.fixture
def each_loop():
    """An async test that uses this runs on the stock loop and on uvloop."""


@pytest.fixture(params=["fast", "plain"])
def each_socket(request, monkeypatch):
    """A test that uses this runs with and without GSO, GRO and the error queue."""
    monkeypatch.setenv("AIOUCX_PLAIN_SOCKET", str(request.param == "plain"))


@pytest.fixture
async def cleanup():
    """An exit stack that unwinds after the test, which fails if anything raised into the loop."""
    raised = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: raised.append(context))
    async with contextlib.AsyncExitStack() as stack:
        yield stack
    assert not raised


@pytest.fixture
def make_worker(cleanup):
    """`make_worker(host, port, **settings)` gives a worker that is aborted after the test."""

    def make(host="127.0.0.1", port=0, **settings):
        worker = aioucx.Worker(host, port, config=aioucx.Config(**settings))
        cleanup.callback(worker.abort)
        return worker

    return make


@pytest.fixture
def make_pair(make_worker):
    """`await make_pair(**settings)` gives a client and a server, each on a worker of its own."""

    async def make(**settings):
        listener = make_worker(**settings).listen()
        client = await make_worker(**settings).connect("127.0.0.1", listener.port)
        return client, await listener.accept()

    return make


@pytest.fixture
def make_relayed_pair(make_worker, cleanup):
    """As `make_pair`, but it also gives the relay between them, which has no faults yet."""

    async def make(**settings):
        listener = make_worker(**settings).listen()
        relay = await cleanup.enter_async_context(Relay("127.0.0.1", listener.port))
        client = await make_worker(**settings).connect(relay.host, relay.port)
        return client, await listener.accept(), relay

    return make


@pytest.fixture
async def pair(make_pair):
    """A client and a server with the default settings."""
    return await make_pair()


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
