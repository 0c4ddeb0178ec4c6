"""A connection's lifetime by ucxx's rules, and the error for each way in which it ends."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import aioucx
from aioucx.integrations.ucxx._context import Context
from aioucx.integrations.ucxx._inbox import Inbox
from aioucx.integrations.ucxx._log import log
from aioucx.integrations.ucxx.exceptions import (
    UCXCanceledError,
    UCXCloseError,
    UCXConnectionResetError,
    UCXEndpointTimeoutError,
    UCXError,
    UCXMessageTruncatedError,
)

T = TypeVar("T")

_DRAIN_TIMEOUT = 1.0  # seconds


@contextlib.contextmanager
def receive_errors() -> Iterator[None]:
    """Give ucxx's names to what a receive raises."""
    try:
        yield
    except aioucx.TruncatedError as error:
        raise UCXMessageTruncatedError(str(error)) from error
    except (ConnectionError, aioucx.WithdrawnError) as error:
        raise UCXCanceledError(str(error)) from error


class Link:
    """All of an `Endpoint` that tasks refer to, so that they do not keep the `Endpoint` alive."""

    def __init__(self, context: Context, endpoint: aioucx.Endpoint, am_tag: int) -> None:
        self.endpoint = endpoint
        self.inbox = Inbox(endpoint, am_tag)
        self.on_close: Callable[[], object] | None = None
        self._context = context
        self._released = False
        self._closing: asyncio.Task[None] | None = None
        self._sending = 0
        self._drain_timeout = _DRAIN_TIMEOUT
        self._deadlines: set[asyncio.Timeout] = set()
        context.spawn(self.inbox.fill())
        context.spawn(self._watch())

    @property
    def closed(self) -> bool:
        return self._released or self.endpoint.closed

    def release(self, *, abort_sends: bool = False) -> asyncio.Task[None] | None:
        """Close in the background, and give the task that does so."""
        if abort_sends and self._sending:
            self.endpoint.abort()
        if not self._released:
            self._released = True
            self._closing = self._context.close_soon(self.endpoint)
            self.inbox.discard()
            self._end()
        return self._closing

    async def send(self, start: Callable[..., Awaitable[None]], data: object, tag: int) -> None:
        self.check_not_released()
        self._sending += 1
        try:
            await start(data, tag)
        except ConnectionError as error:
            if self._released:
                raise UCXCanceledError(str(error)) from error
            raise _ended_by_peer(error) from error
        finally:
            self._sending -= 1
        if self.endpoint.worker.config.progress != "thread":
            await self._let_leave()
        await asyncio.sleep(0)  # programs count on tasks that they made having begun by now

    async def receive(self, start: Callable[..., Awaitable[T]], *args: object) -> T:
        """ucxx tells a receive that the end interrupted from one that came after it."""
        self.check_not_released()
        late = self.closed
        with receive_errors():
            try:
                return await start(*args)
            except ConnectionError as error:
                if late:
                    raise _ended_by_peer(error) from error
                raise

    async def match_anywhere(self, tag: int, into: memoryview | None) -> aioucx.Message[Any]:
        """Receive from any of the worker's endpoints, but wait only while this one lives."""
        worker = self.endpoint.worker
        if not self.closed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as deadline:
                    self._deadlines.add(deadline)
                    try:
                        return await (
                            worker.recv(tag) if into is None else worker.recv_into(into, tag)
                        )
                    finally:
                        self._deadlines.discard(deadline)
        if self._released:
            raise aioucx.EndpointClosedError("the endpoint was closed")
        if probe := worker.probe(tag, remove=True):
            return await (probe.recv() if into is None else probe.recv_into(into))
        raise await self.endpoint.wait_closed()

    def check_not_released(self) -> None:
        if self._released:
            raise UCXCloseError("the endpoint is closed")

    async def _let_leave(self) -> None:
        """ucxx programs block right after a send, and in this mode no thread sends the rest.

        The peer may be the one that is blocked, waiting for us, so one long wait is the last until
        it has caught up.
        """
        try:
            async with asyncio.timeout(self._drain_timeout):
                await self._drain()
        except TimeoutError:
            if self._drain_timeout:
                self._drain_timeout = 0
                self._context.spawn(self._restore_drain_timeout())

    async def _restore_drain_timeout(self) -> None:
        await self._drain()
        self._drain_timeout = _DRAIN_TIMEOUT

    async def _drain(self) -> None:
        with contextlib.suppress(ConnectionError):  # the next call tells of the end
            await self.endpoint.drain()

    async def _watch(self) -> None:
        try:
            await self.endpoint.wait_closed()
        finally:
            self._end()

    def _end(self) -> None:
        while self._deadlines:
            self._deadlines.pop().reschedule(0)
        callback, self.on_close = self.on_close, None
        if callback is not None:
            try:
                callback()
            except Exception:
                log.exception("close callback failed")


def _ended_by_peer(error: ConnectionError) -> UCXError:
    silent = isinstance(error, aioucx.PeerTimeoutError)
    return (UCXEndpointTimeoutError if silent else UCXConnectionResetError)(str(error))
