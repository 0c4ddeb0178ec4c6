"""Whole groups in one process. The same test drives each API through awaitable calls."""

import asyncio
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import aioucx
from aioucx import sync
from aioucx.cli.run import free_port
from aioucx.group.environment import LAUNCHERS

LAUNCHER_VARIABLES = {name for each in LAUNCHERS for name in (each.rank, each.size, *each.job)}
NEVER_WAIT = {"abort", "probe", "try_send"}


class Threaded:
    """A blocking group or endpoint, whose calls run in threads."""

    def __init__(self, inner, threads):
        self._inner = inner
        self._threads = threads

    def __getattr__(self, name):
        attribute = getattr(self._inner, name)
        if name in NEVER_WAIT or not callable(attribute):
            return attribute
        return partial(in_thread, self._threads, attribute)

    def __getitem__(self, rank):
        return Threaded(self._inner[rank], self._threads)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await in_thread(self._threads, self._inner.__exit__, *error)


async def in_thread(threads, function, *args, **options):
    call = partial(function, *args, **options)
    return await asyncio.get_running_loop().run_in_executor(threads, call)


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in os.environ.keys() & {*LAUNCHER_VARIABLES, "MASTER_ADDR", "MASTER_PORT"}:
        monkeypatch.delenv(name)


@pytest.fixture
def address():
    return "127.0.0.1", free_port()


@pytest.fixture(params=["asyncio", "blocking"])
def api(request):
    return request.param


@pytest.fixture
async def join(api, cleanup):
    """As `aioucx.join`, by either API. The group is closed after the test."""
    threads = cleanup.enter_context(ThreadPoolExecutor(32))

    async def leave(group):
        with contextlib.suppress(EOFError):
            async with group:
                raise EOFError  # which waits for nobody for long

    async def join(api=api, **options):
        if api == "asyncio":
            group = await aioucx.join(**options)
        else:
            group = Threaded(await in_thread(threads, sync.join, **options), threads)
        cleanup.push_async_callback(leave, group)
        return group

    return join


@pytest.fixture
def make_group(join, address):
    """`await make_group(size, **settings)` gives each rank's group."""

    async def make(size, **settings):
        options = {"size": size, "address": address, "config": aioucx.Config(**settings)}
        return await asyncio.gather(*(join(rank=rank, **options) for rank in range(size)))

    return make
