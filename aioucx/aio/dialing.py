"""Waiting for a dial, and for what would block the loop."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import TypeVar

from aioucx.aio.endpoint import Endpoint
from aioucx.aio.sleeper import Sleeper
from aioucx.base.connecting import Connecting
from aioucx.runtime import log

# Python would import this at the first look-up, which fails if no descriptor is left then.
with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
    import concurrent.futures.thread  # noqa: F401

_Result = TypeVar("_Result")


async def connect(connecting: Connecting[Endpoint]) -> Endpoint:
    with connecting:
        await load_log()
        while (endpoint := connecting.poll()) is None:
            if connecting.needs_lookup:
                connecting.handle_lookup(await in_thread(connecting.look_up))
            else:
                await _wait(connecting)
        return endpoint


async def load_log() -> None:
    if log.needs_loading():
        await in_thread(log.load)


async def in_thread(call: Callable[[], _Result]) -> _Result:
    try:
        result = asyncio.get_running_loop().run_in_executor(None, call)
    except RuntimeError:  # the interpreter is shutting down
        return call()
    return await result


async def _wait(connecting: Connecting[Endpoint]) -> None:
    """Until an attempt is done, or the deadline has come."""
    loop, attempts = asyncio.get_running_loop(), connecting.attempts
    sleeper, timer = Sleeper(loop), None
    if connecting.deadline < math.inf:
        delay = connecting.deadline - connecting.now()
        timer = loop.call_later(delay, lambda: sleeper.resume() if sleeper.finish() else None)
    try:
        for attempt, driver in attempts.items():
            driver.scheduler.add_sleeper(attempt, driver.engine, sleeper)
        if not any(attempt.done for attempt in attempts):  # as one may be, with a standby thread
            await sleeper
    finally:
        if timer is not None:
            timer.cancel()
        for attempt, driver in attempts.items():
            driver.scheduler.remove_sleeper(attempt)
