"""A client's way to its server: connecting, greeting and leaving."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ssl import SSLContext
from typing import TypeVar

import aioucx
from aioucx.services.arguments import positive
from aioucx.services.messages import MAX_ANSWER, REFUSED, ProtocolError, address_name, unexpected

RETRY_PAUSE = 0.1  # seconds between a failed connection and the next
LONGEST_PAUSE = 2.0  # seconds to which that doubles, while a server refuses
SUSPECT_AFTER = 2.0  # seconds without an answer, after which a server is dialled afresh
SHORT_GRACE = 3.0  # seconds, as for an endpoint's block that is left by an exception

T = TypeVar("T")


@dataclass(frozen=True)
class Dialer:
    """Where a client's server is, and how to reach it."""

    host: str
    port: int
    config: aioucx.Config
    ssl: SSLContext | bool | None
    server_hostname: str | None

    def __str__(self) -> str:
        return address_name(str(self.host), self.port)

    async def dial(self, greet: Callable[[aioucx.Endpoint], Awaitable[T]]) -> T:
        """Connect and `greet`, waiting for the server. Cancelling leaves no connection behind."""
        loop, timeout = asyncio.get_running_loop(), self.config.connect_timeout
        deadline = loop.time() + timeout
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
                async with contextlib.AsyncExitStack() as on_failure:
                    on_failure.push_async_callback(leave, endpoint)
                    async with asyncio.timeout(timeout):
                        greeted = await greet(endpoint)
                    on_failure.pop_all()
                    return greeted
            except TimeoutError:
                raise self.failure(
                    "it does not answer, and may be another kind of server"
                ) from None
            except (ProtocolError, aioucx.TruncatedError) as error:
                raise self.failure(error) from None
            except ConnectionError as error:  # it was stopping, and another may take its place
                if loop.time() + RETRY_PAUSE > deadline:
                    raise self.failure(error) from error
            await asyncio.sleep(RETRY_PAUSE)

    def failure(self, cause: object) -> aioucx.ConnectError:
        return aioucx.ConnectError(f"cannot connect to {self}: {cause}")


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


async def leave(opened: aioucx.Endpoint | aioucx.Worker) -> None:
    """Close what has nothing left that is worth a long wait. An abort would log a loss."""
    with contextlib.suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(SHORT_GRACE):
            await opened.close()
