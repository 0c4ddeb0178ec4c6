"""Connecting, to one address or to the first that answers of a name's several."""

import asyncio
import math
import socket
from collections.abc import Callable, Coroutine, Sequence
from copy import copy
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from aioucx.api.endpoint import Endpoint
from aioucx.engine import Dial, format_address
from aioucx.errors import ConnectError, Error
from aioucx.net.names import Candidate

if TYPE_CHECKING:
    from aioucx.api.worker import Worker

HEAD_START = 0.25  # seconds that one address has before the next is tried as well (RFC 8305)
MAX_HANDSHAKES = 64
FIRST_PAUSE = 0.01  # seconds between tries while nobody listens
LONGEST_PAUSE = 0.25

Attempt = Callable[[], Coroutine[Any, Any, Endpoint]]


class HandshakeLimiter:
    """Limits the handshakes with one address, as thousands at once drown in their own retries."""

    def __init__(self) -> None:
        self.places = asyncio.Semaphore(MAX_HANDSHAKES)
        self.opened_at = -math.inf  # when a handshake last succeeded


def unreachable(candidate: Candidate, cause: str) -> ConnectError:
    return ConnectError(f"cannot connect to {format_address(candidate[1])}: {cause}")


async def dial(worker: "Worker", candidate: Candidate, worker_id: bytes, wait: bool) -> Endpoint:
    host = worker._host
    udp, (family, address) = host.socket, candidate
    if host.closing:
        raise unreachable(candidate, "the worker was closed")
    if not address[1]:
        raise unreachable(candidate, "port 0 is only for binding, where it picks a free port")
    if family == socket.AF_INET and udp.address[0] == "::":
        address = (f"::ffff:{address[0]}", address[1])
    elif family != udp.family:
        raise unreachable(candidate, f"the worker on {host.name} is of another address family")
    try:
        route = udp.find_route(address)
    except OSError as error:
        raise unreachable(candidate, f"no route from {host.name}: {error.strerror}") from error
    limiter = worker._limiters.setdefault(route.address, HandshakeLimiter())
    called_at, pause = monotonic(), FIRST_PAUSE
    while True:
        async with limiter.places:
            if host.closing:
                raise unreachable(candidate, "the worker was closed")
            now = monotonic()
            waited = now - max(called_at, limiter.opened_at)  # a line that moves does not count
            attempt: Dial = host.barrier.run(host.engine.connect, route, now, worker_id, waited)
            await host.scheduler.wait(attempt, host.engine)
        if attempt.error is None and attempt.connection is not None:
            limiter.opened_at = monotonic()
            return worker._endpoint_of(attempt.connection)
        left = called_at + worker.config.connect_timeout - monotonic()
        if not (wait and attempt.nobody_listens):
            raise copy(cast(Error, attempt.error))
        if left <= FIRST_PAUSE:
            limit = f"connect_timeout={worker.config.connect_timeout:g} s"
            raise ConnectError(f"{attempt.error}, and nobody listened within {limit}")
        await asyncio.sleep(min(pause, left - FIRST_PAUSE))
        pause = min(2 * pause, LONGEST_PAUSE)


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
            # An eager task may be done already.
            if running := [task for task in tasks if not task.done()]:
                won = any(task.done() and not task.exception() for task in tasks)
                timeout = 0 if won else HEAD_START if untried else None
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
