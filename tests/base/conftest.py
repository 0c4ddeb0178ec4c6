"""Each async test here runs against the asyncio API, and against `aioucx.sync`."""

import inspect
import threading
from pathlib import Path

import pytest

import aioucx
from tests.aio.waiting import block_until
from tests.base import adapter


def pytest_generate_tests(metafunc):
    if inspect.iscoroutinefunction(metafunc.function):
        metafunc.parametrize("api", ["aio", "sync"], indirect=True)


@pytest.hookimpl(tryfirst=True)  # before the slow tests are left out
def pytest_collection_modifyitems(items):
    """With `aioucx.sync`, the quick suite has one case of each test that is not costly."""
    seen, senseless = set(), set()
    for item in items:
        if Path(__file__).parent not in item.path.parents or not hasattr(item, "callspec"):
            continue
        case = item.callspec
        if case.params.get("api") != "sync":
            continue
        if item.get_closest_marker("only_asyncio") or "uvloop" in case.id.split("-"):
            senseless.add(item)
        elif (
            item.function in seen
            or item.get_closest_marker("costly")
            or case.params.get("with_tls")
        ):
            item.add_marker(pytest.mark.slow)
        else:
            seen.add(item.function)
    items[:] = [item for item in items if item not in senseless]


@pytest.fixture(autouse=True)
def api(request, monkeypatch):
    """`Worker`, `listen` and `connect` of the API under test, which must leave no thread behind."""
    if getattr(request, "param", "aio") == "aio":
        yield aioucx
        return
    before = set(threading.enumerate())
    adapter.watch_waits(monkeypatch)
    yield adapter.Blocking
    block_until(lambda: set(threading.enumerate()) <= before)


@pytest.fixture
def make_worker(api, cleanup):
    def make(host="127.0.0.1", port=0, **settings):
        worker = api.Worker(host, port, config=aioucx.Config(**settings))
        cleanup.callback(worker.abort)
        return worker

    return make


@pytest.fixture
def caplog(api, caplog, monkeypatch):
    return caplog if api is aioucx else adapter.SettledLog(caplog, monkeypatch)
