import asyncio
import gc
import logging
from contextlib import asynccontextmanager

import pytest
from distributed.comm import connect, listen


@pytest.fixture(autouse=True)
def dask_logs_reach_caplog(monkeypatch):
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)


@pytest.fixture
async def no_leaks():
    """Fail a test that leaves a task, as every open comm, listener and worker has one."""
    before = asyncio.all_tasks()
    yield
    gc.collect()
    async with asyncio.timeout(10):
        while left := asyncio.all_tasks() - before - {asyncio.current_task()}:
            await asyncio.wait(left)


@pytest.fixture
def comm_pair(no_leaks):
    @asynccontextmanager
    async def comm_pair(address="aioucx://127.0.0.1", **arguments):
        accepted = asyncio.Queue()
        async with listen(address, accepted.put, **arguments) as listener:
            client = await connect(listener.contact_address)
            server = await accepted.get()
        try:
            yield client, server
        finally:
            client.abort()
            server.abort()

    return comm_pair


@pytest.fixture
async def pair(comm_pair):
    """Two connected comms, whose listener has stopped."""
    async with comm_pair() as pair:
        yield pair
