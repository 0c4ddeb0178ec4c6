"""The server: what it is given, and how it starts and stops."""

import asyncio
import logging
from collections.abc import Iterable
from ssl import SSLContext
from typing import Any

import aioucx
from aioucx.config import checked_config
from aioucx.rpc import wire
from aioucx.rpc.admission import Budget
from aioucx.rpc.calls import Middleware, checked_middleware, served
from aioucx.rpc.errors import checked_types
from aioucx.rpc.interfaces import methods_to_serve
from aioucx.rpc.monitoring import Snapshot, Stats
from aioucx.rpc.session import Session, Shared
from aioucx.services import arguments
from aioucx.services.server import GRACE, Service
from aioucx.services.tasks import spawn
from aioucx.units import seconds_of


async def serve(
    methods: object,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    interface: type | None = None,
    middleware: Iterable[Middleware] = (),
    errors: Iterable[type[Exception]] = (),
    max_calls: int = 128,
    config: aioucx.Config | None = None,
    ssl: SSLContext | None = None,
    reuse_port: bool = False,
) -> "Server":
    """Start a server.

    Args:
        methods: An object, or a dict of functions by name. For an object, the public async methods
            and async generators of its own class are served, but not inherited ones. In a dict, a
            plain function runs on the event loop.
        host: The address to listen on.
        port: The port to listen on. 0 picks a free one.
        interface: Serve exactly the public async methods of this class, including inherited ones.
        middleware: Functions that run around each call or stream, the first outermost.
        errors: Exceptions that methods raise on purpose. They are not logged, and their text
            reaches every caller. So do their public attributes, unless the listed class is a
            built-in one.
        max_calls: How many calls of one client may run at once. As many streams may run too.
        config: The worker's settings. `max_message_size` bounds a call's arguments, and
            `recv_budget` the memory that is held for calls.
        ssl: As for `aioucx.listen`.
        reuse_port: Whether other processes of this user may serve the same port.
    """
    config = checked_config(config)
    shared = Shared(
        methods=methods_to_serve(methods, interface),
        middleware=checked_middleware(middleware),
        errors=tuple(checked_types(errors).values()),
        max_calls=arguments.positive(max_calls, "max_calls"),
        max_message_size=config.max_message_size,
        budget=Budget(config.recv_budget),
    )
    return await Server(shared)._listen(host, port, config, ssl, reuse_port)


class Server(Service):
    """What `serve` returns. Leaving `async with` shuts it down."""

    def __init__(self, shared: Shared) -> None:
        super().__init__(logging.getLogger("aioucx.rpc"), wire.HELLO, wire.NAME)
        self._shared = shared
        self._sessions: dict[Session, None] = {}
        self._stopper: asyncio.Task[None] | None = None

    def stats(self) -> Stats:
        """Calls, errors and latency by method. Any thread may call this."""
        shared = self._shared
        return shared.monitor.stats(self._address, len(self._sessions), shared.budget.total)

    def inspect(self) -> Snapshot:
        """The calls under way, with their callers and ages.

        Print the result to read it. Any thread may call this.
        """
        return Snapshot(calls=self._shared.monitor.calls(), replicas={}, stats=self.stats())

    async def shutdown(self, grace: float | str = GRACE) -> None:
        """Stop accepting, answer every call that was taken, and free the port.

        After `grace` seconds the rest is aborted, with a warning. Cancelling this aborts too. If a
        served method calls this, it starts the shutdown and returns without waiting.
        """
        if (call := served.get()) and call.endpoint.worker is self.worker:
            seconds_of(grace, "grace")
            self._stopper = self._stopper or spawn(super().shutdown(grace))
        else:
            await super().shutdown(grace)

    async def _serve(self, endpoint: aioucx.Endpoint, greeting: Any) -> None:
        session = Session(endpoint, self._shared)
        self._sessions[session] = None
        try:
            await session.read()
        finally:
            del self._sessions[session]
            await session.cancel_all()

    def _wind_down(self) -> None:
        for session in self._sessions:
            session.say_goodbye()
