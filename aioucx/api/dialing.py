"""Connecting, to one address or to the first that answers of a name's several."""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Sequence
from copy import copy
from time import monotonic
from typing import Any, cast

from aioucx.api.endpoint import Endpoint
from aioucx.api.runtime import HandshakeLimiter, Runtime
from aioucx.engine.dial import Dial
from aioucx.errors import ConnectError
from aioucx.net.names import Candidate
from aioucx.transport.link import format_address

HEAD_START = 0.25  # seconds that one address has before the next is tried as well (RFC 8305)

Attempt = Callable[[], Coroutine[Any, Any, Endpoint]]


def unreachable(candidate: Candidate, cause: str) -> ConnectError:
    return ConnectError(f"cannot connect to {format_address(candidate[1])}: {cause}")


async def dial(runtime: Runtime, candidate: Candidate, worker_id: bytes) -> Endpoint:
    udp, (family, address) = runtime.driver.socket, candidate
    if runtime.closing:
        raise unreachable(candidate, "the worker was closed")
    if not address[1]:
        raise unreachable(candidate, "port 0 is only for binding, where it picks a free port")
    if family == socket.AF_INET and udp.address[0] == "::":
        address = (f"::ffff:{address[0]}", address[1])
    elif family != udp.family:
        raise unreachable(candidate, f"the worker on {runtime.name} is of another address family")
    try:
        route = udp.find_route(address)
    except OSError as error:
        raise unreachable(candidate, f"no route from {runtime.name}: {error.strerror}") from error
    gate = runtime.gates.setdefault(route.address, HandshakeLimiter())
    called_at = monotonic()
    async with gate.places:
        if runtime.closing:
            raise unreachable(candidate, "the worker was closed")
        now = monotonic()
        waited = now - max(called_at, gate.opened_at)  # time in a line that moves does not count
        attempt = runtime.engine.connect(route, now, worker_id, waited)
        endpoint = await _shake_hands(runtime, attempt)
        gate.opened_at = monotonic()
        return endpoint


async def _shake_hands(runtime: Runtime, attempt: Dial) -> Endpoint:
    try:
        await runtime.driver.wait(attempt)
    except BaseException:
        attempt.fail("cancelled")
        if attempt.connection is not None:
            attempt.connection.abort()
        raise
    if attempt.connection is None:
        raise copy(cast(ConnectError, attempt.error))
    return cast(Endpoint, attempt.connection.endpoint())


async def first_success(attempts: Sequence[Attempt]) -> Endpoint:
    """Where ICMP is hidden a wrong address only times out, so the next does not wait for it."""
    if len(attempts) == 1:
        return await attempts[0]()
    untried, tasks = list(attempts), list[asyncio.Task[Endpoint]]()
    winner = None
    try:
        while winner is None and (untried or not all(task.done() for task in tasks)):
            if untried:
                tasks.append(asyncio.create_task(untried.pop(0)()))
            running = [task for task in tasks if not task.done()]
            timeout = HEAD_START if untried else None
            await asyncio.wait(running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            winner = next((task for task in tasks if task.done() and not task.exception()), None)
    finally:
        for task in tasks:
            if not task.cancel() and task is not winner and not task.exception():
                task.result().abort()
    if winner is not None:
        return winner.result()
    errors = [task.exception() for task in tasks]
    for error in errors:
        if not isinstance(error, ConnectError):
            raise cast(BaseException, error)
    raise ConnectError("; ".join(map(str, errors)))
