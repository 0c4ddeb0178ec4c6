"""Ways to wait for a state, and not for a time."""

import asyncio
import time

TIMEOUT = 20  # seconds; only a failing test waits this long


async def until(condition):
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.001)


def block_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def started(coroutine):
    """A task that has run as far as its first wait."""
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def cancel(task):
    """Cancel a task and join it. Say whether that came in time to stop it."""
    task.cancel()
    await asyncio.wait([task])
    return task.cancelled()
