"""Connecting, to one address or to the first that answers of a name's several."""

import asyncio
import math
import socket
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Sequence
from copy import copy
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from aioucx.api.endpoint import Endpoint
from aioucx.credentials import Credentials
from aioucx.engine import Dial, Route, format_address
from aioucx.errors import ConnectError, Error, TlsRefusedError
from aioucx.net.names import Candidate
from aioucx.net.udp import UdpSocket

if TYPE_CHECKING:
    from aioucx.api.worker import Worker

HEAD_START = 0.25  # seconds that one address has before the next is tried as well (RFC 8305)
MAX_HANDSHAKES = 64
FIRST_PAUSE = 0.01  # seconds between tries while nobody listens
LONGEST_PAUSE = 0.25

Attempt = Callable[[float], Coroutine[Any, Any, Endpoint]]
"""A try at one address, given the time at which its `connect_timeout` began."""


class HandshakeLimiter:
    """Limits the handshakes with one address, as thousands at once drown in their own retries."""

    def __init__(self) -> None:
        self.places = asyncio.Semaphore(MAX_HANDSHAKES)
        self.opened_at = -math.inf  # when a handshake last succeeded


def route_to(udp: UdpSocket, candidate: Candidate) -> Route:
    family, address = candidate
    if not address[1]:
        raise unreachable(candidate, "port 0 is only for binding, where it picks a free port")
    if family == socket.AF_INET and udp.address[0] == "::":
        address = (f"::ffff:{address[0]}", address[1])
    elif family != udp.family:
        name = format_address(udp.address)
        raise unreachable(candidate, f"the worker on {name} is of another address family")
    try:
        return udp.find_route(address)
    except OSError as error:
        raise unreachable(candidate, error) from error


class DialError(Exception):
    """A handshake failed. `first_success` raises its `error` in the end, unless it tries again."""

    def __init__(self, error: Error, nobody_listens: bool) -> None:
        self.error = error
        self.nobody_listens = nobody_listens


def unreachable(candidate: Candidate, cause: str | OSError) -> ConnectError:
    prefix = f"cannot connect to {format_address(candidate[1])}"
    if isinstance(cause, OSError):
        return ConnectError(cause.errno, f"{prefix}: {cause.strerror}")
    return ConnectError(f"{prefix}: {cause}")


async def dial(
    worker: "Worker",
    candidate: Candidate,
    worker_id: bytes,
    credentials: Credentials | None,
    since: float,
) -> Endpoint:
    """One handshake, whose `connect_timeout` began at `since`."""
    host = worker._host
    if host.closing:
        raise unreachable(candidate, "the worker was closed")
    route = route_to(host.socket, candidate)
    limiter = worker._limiters.setdefault(route.address, HandshakeLimiter())
    async with limiter.places:
        while True:
            if host.closing:
                raise unreachable(candidate, "the worker was closed")
            now, connect = monotonic(), host.engine.connect
            waited = now - max(since, limiter.opened_at)  # a line that moves does not count
            attempt: Dial = host.guard.run(connect, route, now, worker_id, waited, credentials)
            await host.scheduler.wait(attempt, host.engine)
            if not attempt.crowded_out:
                break
    if attempt.error is not None or attempt.connection is None:
        raise DialError(copy(cast(Error, attempt.error)), attempt.nobody_listens)
    limiter.opened_at = monotonic()
    return worker._endpoint_of(attempt.connection)


async def first_success(attempts: Sequence[Attempt], patience: float | None = None) -> Endpoint:
    """Try each address in turn, and for `patience` seconds again while nobody listens there.

    Where ICMP is hidden a wrong address only times out, so the next does not wait long for it.
    But no two start together: a server on both would see a client that vanishes.
    """
    called_at = monotonic()
    if len(attempts) == 1 and patience is None:
        try:
            return await attempts[0](called_at)
        except DialError as failure:
            raise failure.error from None
    untried, pause = deque(attempts), FIRST_PAUSE
    running: dict[asyncio.Task[Endpoint], Attempt] = {}
    errors: dict[Attempt, BaseException] = {}
    retry_until = -math.inf if patience is None else called_at + patience - FIRST_PAUSE
    start_at, gave_up = called_at, False
    try:
        while untried or running:
            if untried and (now := monotonic()) >= start_at:
                attempt, start_at = untried.popleft(), now + HEAD_START
                since = called_at if attempt in errors else now
                running[asyncio.create_task(attempt(since))] = attempt
            for task in await _first_done(running, start_at if untried else None):
                attempt, error, now = running.pop(task), task.exception(), monotonic()
                if error is None:
                    return task.result()
                if not isinstance(error, DialError):
                    errors[attempt] = error
                elif patience and attempt in errors and now >= retry_until:
                    gave_up = True  # ICMP is rationed, so the last try may only have met silence
                else:
                    errors[attempt] = error.error
                    if not error.nobody_listens:  # somebody answered, so waiting will not help
                        retry_until, patience = -math.inf, None
                    elif now < retry_until:
                        untried.append(attempt)
                    else:
                        gave_up = True
                start_at = now
                if untried and untried[0] in errors:
                    start_at = min(now + pause / len(attempts), retry_until)
                    pause = min(2 * pause, LONGEST_PAUSE)
    finally:
        for task in running:
            if not (task.cancel() or task.cancelled() or task.exception()):
                task.result().abort()
    raise joined([errors[each] for each in attempts], patience if gave_up else None)


async def _first_done(
    tasks: Collection[asyncio.Task[Endpoint]], until: float | None
) -> set[asyncio.Task[Endpoint]]:
    timeout = None if until is None else max(until - monotonic(), 0)
    if not tasks:
        await asyncio.sleep(timeout or 0)
        return set()
    return (await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[0]


def joined(errors: Sequence[BaseException], waited: float | None) -> BaseException:
    """One error with every address's cause, and the first `errno`."""
    failures = [error for error in errors if isinstance(error, ConnectError)]
    if len(failures) < len(errors):
        return next(error for error in errors if not isinstance(error, ConnectError))
    text = "; ".join(error.strerror or str(error) for error in failures)
    if waited is not None:
        text += f", and nobody listened within connect_timeout={waited:g} s"
    number = next((error.errno for error in failures if error.errno), None)
    by_tls = any(isinstance(error, TlsRefusedError) for error in failures)
    kind = TlsRefusedError if by_tls else ConnectError
    return kind(number, text) if number else kind(text)
