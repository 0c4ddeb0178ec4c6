"""`listen` and `connect`, for programs that need no worker of their own."""

from functools import partial
from ssl import SSLContext

from aioucx.aio import dialing
from aioucx.aio.endpoint import Endpoint
from aioucx.aio.listener import Listener
from aioucx.aio.worker import Handler, Worker
from aioucx.base.connecting import Connecting
from aioucx.base.listener import Screen
from aioucx.config import Config
from aioucx.net import names
from aioucx.runtime import system


async def listen(
    handler: Handler | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    config: Config | None = None,
    screen: Screen | None = None,
    auto_accept: bool = False,
    ssl: SSLContext | None = None,
    reuse_port: bool = False,
) -> Listener:
    """Make a worker and listen on it. `Worker` and `Worker.listen` describe the arguments.

    The worker closes with its last listener or endpoint. Cancelling this leaves nothing behind.
    """
    await dialing.load_log()
    world = system.current.get()
    found = names.literal(host, port) or await dialing.in_thread(partial(world.resolve, host, port))
    worker = Worker(names.numeric_host(found[0][1]), port, config=config, reuse_port=reuse_port)
    try:
        return worker.listen(handler, screen=screen, auto_accept=auto_accept, ssl=ssl)
    finally:
        worker._make_private()


async def connect(
    host: str,
    port: int,
    *,
    config: Config | None = None,
    wait: bool = False,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
) -> Endpoint:
    """Make a worker and connect from it. `Worker.connect` describes the arguments.

    The worker closes with its last listener or endpoint. Cancelling this leaves nothing behind.
    """
    return await dialing.connect(Connecting(Worker, host, port, wait, ssl, server_hostname, config))
