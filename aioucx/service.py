"""What `aioucx.rpc` and `aioucx.pubsub` share: a server's life, and a client's way in."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from ssl import SSLContext
from time import monotonic
from typing import Any, Self, TypeVar

import aioucx
from aioucx import objects, units

GRACE = 10.0  # seconds that a shutdown waits by default
HURRIED_GRACE = 3.0  # seconds, as for an endpoint's block that is left by an exception
RETRY_PAUSE = 0.1  # seconds between a failed connection and the next

REFUSED = 0xFFFF << 48
"""The tag of a server's last words to a peer that it will not serve, in every version."""

MAX_ANSWER = 8 * 1024  # bytes in the answer to a greeting

_MAX_GREETING = 8 * 1024 * 1024  # bytes
_MAX_COUNT = 10**9

T = TypeVar("T")


class ProtocolError(Exception):
    """The peer broke the rules, so its connection ends."""


class Service(ABC):
    """A listener with a task for each client, which can stop in good order."""

    _listener: aioucx.Listener

    def __init__(self, log: logging.Logger, greeting_tag: int, protocol: str) -> None:
        self._log = log
        self._greeting_tag = greeting_tag
        self._protocol = protocol
        self._newcomers: set[aioucx.Endpoint] = set()  # that have yet to greet
        self._handlers: set[asyncio.Task[Any]] = set()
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
        """Its worker, for `inspect`, `stats` and metrics. Do not send or receive on it."""
        return self._listener.worker

    async def serve_forever(self) -> None:
        """Wait until a shutdown has ended. Cancelling this shuts down, within three seconds."""
        try:
            await self._stopped.wait()
        except asyncio.CancelledError:
            await self.shutdown(HURRIED_GRACE)
            raise

    async def shutdown(self, grace: float | str = GRACE) -> None:
        """Stop accepting, finish what is under way, and free the port.

        After `grace` seconds the rest is aborted, with a warning. Cancelling this aborts too.
        """
        seconds = parse_grace(grace)
        if not self._stopping:
            self._stopping = True
            self._listener.close()
            for endpoint in self._newcomers:  # They are owed nothing, and will try again.
                endpoint.abort()
            self._wind_down()
        try:
            if unfinished := await self._join_handlers(seconds):
                self._log.warning("aborting %d clients that outlast the shutdown", unfinished)
                self._listener.worker.abort()
                await self._join_handlers(HURRIED_GRACE)
        finally:
            self._listener.worker.abort()
            self._stopped.set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self.shutdown(GRACE if error_type is None else HURRIED_GRACE)

    @abstractmethod
    async def _serve(self, endpoint: aioucx.Endpoint, greeting: Any) -> None:
        """Serve one client until it has left."""

    @abstractmethod
    def _wind_down(self) -> None:
        """Begin to part from the clients."""

    async def _listen(
        self, host: str, port: int, config: aioucx.Config | None, ssl: SSLContext | None
    ) -> Self:
        self._listener = await aioucx.listen(self._handle, host, port, config=config, ssl=ssl)
        return self

    async def _handle(self, endpoint: aioucx.Endpoint) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._handlers.add(task)
        task.add_done_callback(self._handlers.discard)
        with contextlib.suppress(ConnectionError):  # the worker logs a loss
            try:
                if not self._stopping:
                    await self._serve(endpoint, await self._read_greeting(endpoint))
            except ProtocolError as error:
                self._log.info("refused the client at %s: %s", peer_name(endpoint), error)
                await endpoint.send(str(error).encode()[:MAX_ANSWER], REFUSED)

    async def _read_greeting(self, endpoint: aioucx.Endpoint) -> Any:
        self._newcomers.add(endpoint)
        try:
            async with asyncio.timeout(endpoint.worker.config.connect_timeout):
                message = await endpoint.recv(max_size=_MAX_GREETING)
            if message.tag != self._greeting_tag:
                raise unexpected(message.tag, self._protocol)
            return decode(message.data, "the greeting")
        except TimeoutError:
            raise ProtocolError("no greeting came within connect_timeout") from None
        except (aioucx.DecodeError, aioucx.TruncatedError) as error:
            raise ProtocolError(str(error)) from None
        finally:
            self._newcomers.remove(endpoint)

    async def _join_handlers(self, seconds: float) -> int:
        """Wait for the handlers, and count those that still run."""
        if not self._handlers:
            return 0
        return len((await asyncio.wait(self._handlers, timeout=seconds))[1])


@dataclass(frozen=True)
class Dialer:
    """Where a client's server is, and how to reach it."""

    host: str
    port: int
    config: aioucx.Config
    ssl: SSLContext | bool | None
    server_hostname: str | None

    def __str__(self) -> str:
        return _address(self.host, self.port)

    async def dial(self, greet: Callable[[aioucx.Endpoint], Awaitable[T]]) -> T:
        """Connect and `greet`, waiting for the server. Cancelling leaves no connection behind."""
        patience = self.config.connect_timeout
        deadline = monotonic() + patience
        while True:
            endpoint = await aioucx.connect(
                self.host,
                self.port,
                config=self.config,
                wait=True,
                ssl=self.ssl,
                server_hostname=self.server_hostname,
            )
            try:
                with contextlib.ExitStack() as on_failure:
                    on_failure.callback(endpoint.abort)
                    async with asyncio.timeout(patience):
                        greeted = await greet(endpoint)
                    on_failure.pop_all()
                    return greeted
            except TimeoutError:
                raise self._failure("it does not answer as this service would") from None
            except (ProtocolError, aioucx.TruncatedError) as error:
                raise self._failure(error) from None
            except ConnectionError as error:  # it was stopping, and another may take its place
                if monotonic() + RETRY_PAUSE > deadline:
                    raise self._failure(error) from error
            await asyncio.sleep(RETRY_PAUSE)

    def _failure(self, cause: object) -> aioucx.ConnectError:
        return aioucx.ConnectError(f"cannot connect to {self}: {cause}")


def checked_config(config: aioucx.Config | None) -> aioucx.Config:
    if config is not None and not isinstance(config, aioucx.Config):
        raise TypeError(f"config must be an aioucx.Config, not {type(config).__name__}")
    return config or aioucx.Config()


async def part(endpoint: aioucx.Endpoint) -> None:
    """Close a client's endpoint, which has nothing left that is worth a long wait."""
    with contextlib.suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(HURRIED_GRACE):
            await endpoint.close()


async def greet(
    endpoint: aioucx.Endpoint, tag: int, greeting: object, answer_tag: int, protocol: str
) -> int:
    """Send a connection's first message, and return the bound that the server answers with."""
    with contextlib.suppress(aioucx.EndpointClosedError):  # it may have said why
        await endpoint.send_obj(greeting, tag)
    answer = await endpoint.recv(max_size=MAX_ANSWER)
    if answer.tag == REFUSED:
        raise ProtocolError(f"it refused: {answer.data.decode(errors='replace')!r}")
    if answer.tag == answer_tag:
        with contextlib.suppress(ValueError):
            return positive(answer.obj(), "its bound")
    raise unexpected(answer.tag, protocol)


def unexpected(tag: int, expected: str) -> ProtocolError:
    """The error for a message that the protocol has no place for."""
    return ProtocolError(f"expected {expected}, and got a message with tag {tag:#x}")


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that begins only after its creator has recorded it, even on a loop of eager tasks."""
    return asyncio.Task(work, loop=asyncio.get_running_loop())


def encode(value: object) -> bytes:
    """A value as it is now. The parts of `objects.encode` would follow its arrays' changes."""
    return b"".join(objects.encode(value))


def decode(data: bytes | bytearray, what: str) -> Any:
    try:
        return objects.decode(data)
    except aioucx.DecodeError as error:
        raise aioucx.DecodeError(f"{what} is {error}") from None


def positive(value: int | str, name: str) -> int:
    try:
        if not 1 <= (count := units.parse_count(value)) <= _MAX_COUNT:
            raise ValueError(f"expected a number from 1 to {_MAX_COUNT}")
    except ValueError as error:
        raise aioucx.ConfigError(f"{name}={value!r}: {error}") from None
    return count


def peer_name(endpoint: aioucx.Endpoint) -> str:
    return _address(*endpoint.peer_address)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_grace(grace: float | str) -> float:
    try:
        return units.parse_timeout(grace)
    except ValueError as error:
        raise ValueError(f"grace={grace!r}: {error}") from None
