"""`listen` and `connect`, for programs that need no worker of their own."""

from functools import partial
from ssl import SSLContext

from aioucx.api import log, tls
from aioucx.api.arguments import checked_config
from aioucx.api.dialing import dial, first_success, unreachable
from aioucx.api.endpoint import Endpoint
from aioucx.api.handlers import Handler
from aioucx.api.listener import Listener
from aioucx.api.refusals import Screen
from aioucx.api.worker import Worker
from aioucx.config import Config
from aioucx.credentials import Credentials
from aioucx.net import names


async def listen(
    handler: Handler | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    config: Config | None = None,
    screen: Screen | None = None,
    auto_accept: bool = False,
    ssl: SSLContext | None = None,
) -> Listener:
    """`Worker.listen` on a private worker, which ends with its last listener or endpoint.

    Cancelling it leaves nothing behind.
    """
    await log.load_ahead()
    _, address = (await names.resolve(host, port))[0]
    worker = _private_worker(names.numeric_host(address), port, config)
    try:
        return worker.listen(handler, screen=screen, auto_accept=auto_accept, ssl=ssl)
    except BaseException:
        worker.abort()
        raise


async def connect(
    host: str,
    port: int,
    *,
    config: Config | None = None,
    wait: bool = False,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
) -> Endpoint:
    """`Worker.connect` from a private worker, which is bound to suit the destination.

    The worker ends with its last listener or endpoint. Cancelling this leaves nothing behind.
    """
    await log.load_ahead()
    candidates = await names.resolve(host, port)
    config = checked_config(config)
    credentials = tls.for_connecting(ssl, server_hostname, host, config)
    attempts = [partial(_connect, each, config, credentials) for each in candidates]
    return await first_success(attempts, config.connect_timeout if wait else None)


async def _connect(
    candidate: names.Candidate, config: Config, credentials: Credentials | None, since: float
) -> Endpoint:
    try:
        source = names.source_for(candidate)
    except OSError as error:
        raise unreachable(candidate, error) from error
    worker = _private_worker(source, 0, config)
    try:
        return await dial(worker, candidate, b"", credentials, since)
    except BaseException:
        worker.abort()
        raise


def _private_worker(host: str, port: int, config: Config | None) -> Worker:
    worker = Worker(host, port, config=config)
    worker._private = True
    return worker
