"""`listen` and `connect`, for programs that need no worker of their own."""

from functools import partial

from aioucx.api.arguments import checked_config
from aioucx.api.dialing import dial, first_success, unreachable
from aioucx.api.endpoint import Endpoint
from aioucx.api.handlers import Handler
from aioucx.api.listener import Listener, Screen
from aioucx.api.worker import Worker
from aioucx.config import Config
from aioucx.net import names


async def listen(
    handler: Handler | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    config: Config | None = None,
    screen: Screen | None = None,
    auto_accept: bool = False,
) -> Listener:
    """`Worker.listen` on a private worker, which ends with its last listener or endpoint.

    Cancelling it leaves nothing behind.
    """
    _, address = (await names.resolve(host, port))[0]
    worker = _private_worker(names.numeric_host(address), port, config)
    try:
        return worker.listen(handler, screen=screen, auto_accept=auto_accept)
    except BaseException:
        worker.abort()
        raise


async def connect(
    host: str, port: int, *, config: Config | None = None, wait: bool = False
) -> Endpoint:
    """`Worker.connect` from a private worker, which is bound to suit the destination.

    The worker ends with its last listener or endpoint. Cancelling this leaves nothing behind.
    """
    candidates = await names.resolve(host, port)
    config = checked_config(config)
    attempts = [partial(_connect, each, config) for each in candidates]
    return await first_success(attempts, config.connect_timeout if wait else None)


async def _connect(candidate: names.Candidate, config: Config, since: float) -> Endpoint:
    try:
        source = names.source_for(candidate)
    except OSError as error:
        raise unreachable(candidate, error) from error
    worker = _private_worker(source, 0, config)
    try:
        return await dial(worker, candidate, b"", since)
    except BaseException:
        worker.abort()
        raise


def _private_worker(host: str, port: int, config: Config | None) -> Worker:
    worker = Worker(host, port, config=config)
    worker._private = True
    return worker
