"""A server's life: listening, greeting each client, and stopping in good order."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from ssl import SSLContext
from typing import Any, Self

import aioucx
from aioucx.services.dialing import SHORT_GRACE, leave
from aioucx.services.messages import (
    MAX_ANSWER,
    REFUSED,
    ProtocolError,
    address_name,
    decode,
    peer_name,
    wrong_greeting,
)
from aioucx.services.tasks import Tasks
from aioucx.units import seconds_of

GRACE = 10.0  # seconds that a shutdown waits by default
MAX_GREETING = 8 * 1024 * 1024  # bytes


class Service(ABC):
    """A listener with a task for each client, which can stop in good order."""

    _listener: aioucx.Listener

    def __init__(self, log: logging.Logger, greeting_tag: int, protocol: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._log = log
        self._greeting_tag = greeting_tag
        self._protocol = protocol
        self._newcomers: dict[aioucx.Endpoint, None] = {}  # that have yet to greet
        self._handlers = Tasks()
        self._stopping = False
        self._stopped = asyncio.Event()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on port {self.port}>"

    @property
    def port(self) -> int:
        """The UDP port to connect to."""
        return self._listener.port

    @property
    def worker(self) -> aioucx.Worker:
        """Its worker, for the transport's `inspect` and `stats`. Do not send or receive on it."""
        return self._listener.worker

    async def serve_forever(self) -> None:
        """Wait until a shutdown has ended. Cancelling this shuts down, within three seconds."""
        try:
            await self._stopped.wait()
        except asyncio.CancelledError:
            await self.shutdown(SHORT_GRACE)
            raise

    async def shutdown(self, grace: float | str = GRACE) -> None:
        """Stop accepting, finish what is under way, and free the port.

        After `grace` seconds the rest is aborted, with a warning. Cancelling this aborts too.
        """
        seconds = seconds_of(grace, "grace")
        if not self._stopping:
            self._stopping = True
            self._listener.close()
            for endpoint in self._newcomers:  # They are owed nothing, and will try again.
                self._handlers.start(leave(endpoint))
            self._wind_down()
        try:
            if unfinished := await self._handlers.join(seconds):
                self._log.warning("aborting %d clients that outlast the shutdown", unfinished)
                self.worker.abort()
                await self._handlers.join(SHORT_GRACE)
            else:
                await leave(self.worker)  # with any client whose handler has yet to begin
        finally:
            self.worker.abort()
            self._stopped.set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self.shutdown(GRACE if error_type is None else SHORT_GRACE)

    @abstractmethod
    async def _serve(self, endpoint: aioucx.Endpoint, greeting: Any) -> None:
        """Serve one client until it has left."""

    @abstractmethod
    def _wind_down(self) -> None:
        """Begin to part from the clients."""

    @property
    def _address(self) -> str:
        return address_name(self.worker.host, self.port)

    async def _listen(
        self, host: str, port: int, config: aioucx.Config, ssl: SSLContext | None, reuse_port: bool
    ) -> Self:
        self._listener = await aioucx.listen(
            self._handle, host, port, config=config, ssl=ssl, reuse_port=reuse_port
        )
        return self

    async def _handle(self, endpoint: aioucx.Endpoint) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._handlers.add(task)
        with contextlib.suppress(ConnectionError):  # the worker logs a loss
            try:
                greeting = None if self._stopping else await self._read_greeting(endpoint)
                if not self._stopping:
                    await self._serve(endpoint, greeting)
            except ProtocolError as error:
                self._log.info("refused the client at %s: %s", peer_name(endpoint), error)
                await endpoint.send(str(error).encode()[:MAX_ANSWER], REFUSED)
        with contextlib.suppress(ConnectionError):
            await endpoint.close()

    async def _read_greeting(self, endpoint: aioucx.Endpoint) -> Any:
        self._newcomers[endpoint] = None
        try:
            async with asyncio.timeout(endpoint.worker.config.connect_timeout):
                message = await endpoint.recv(max_size=MAX_GREETING)
            if message.tag != self._greeting_tag:
                raise wrong_greeting(message.tag, self._protocol)
            return decode(message.data, "the greeting")
        except TimeoutError:
            raise ProtocolError("no greeting came within connect_timeout") from None
        except (aioucx.DecodeError, aioucx.TruncatedError) as error:
            raise ProtocolError(str(error)) from None
        finally:
            del self._newcomers[endpoint]
