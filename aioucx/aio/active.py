"""Active messages: each names a handler at the peer, and needs no receive."""

import asyncio
import contextlib
import contextvars
import inspect
import types
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any

from aioucx.base import arguments, outcomes
from aioucx.base.arguments import BufferLike
from aioucx.base.steps import Steps
from aioucx.engine import ALL_BITS, ProbeResult, format_address
from aioucx.errors import Error, TruncatedError, WithdrawnError
from aioucx.runtime.interrupts import call_interruptibly, interruptible

if TYPE_CHECKING:
    from aioucx.aio.endpoint import Endpoint

ID_BITS = 16
MAX_HEADER = 8 * 1024  # bytes
RESUME_DELAY = 0.01  # seconds; the end of `asyncio.run` cancels handlers too, and closes by then

Handler = Callable[["ActiveMessage"], Awaitable[object] | None]

handling: "contextvars.ContextVar[ActiveMessage | None]" = contextvars.ContextVar(
    "handling", default=None
)
"""The message whose handler this is, or made this task. `_returned` says if that is over."""


class ActiveMessage:
    """The argument of an active-message handler.

    If the data comes by rendezvous and the handler returns without fetching it, it is declined.

    Attributes:
        id: The id that the handler was set for.
        header: The sender's header.
        size: The size of the data, in bytes.
        data: The data if it came eagerly, or has been fetched by `fetch`; otherwise `None`.
        endpoint: The endpoint to reply on.
    """

    def __init__(
        self, id: int, header: bytes, data: bytearray | ProbeResult, endpoint: "Endpoint"
    ) -> None:
        self.id = id
        self.header = header
        self.size = len(data) if isinstance(data, bytearray) else data.size
        self.data = data if isinstance(data, bytearray) else None
        self.endpoint = endpoint
        self._claim = data if isinstance(data, ProbeResult) else None
        self._returned = False

    def __repr__(self) -> str:
        return f"<ActiveMessage {self.id} of {self.size} bytes on {self.endpoint!r}>"

    async def fetch(self) -> bytearray:
        """Return the data, whether it is eager or comes by rendezvous.

        Cancelling loses nothing: call it again.

        Raises:
            WithdrawnError: Its sender cancelled it, or it was declined.
            TruncatedError: It is larger than `max_message_size`.
        """
        if self.data is None:
            endpoint = self.endpoint
            self.data = (
                await endpoint._run(endpoint._fetch(self._unfetched(), endpoint._max_size))
            ).data
        return self.data

    async def fetch_into(self, buffer: BufferLike) -> memoryview:
        """As `fetch`, but into a buffer, whose filled part it returns. Cancelling loses nothing."""
        with arguments.writable(buffer) as view:
            if self.size > len(view):
                self.decline()
                peer = format_address(self.endpoint.peer_address)
                raise self.endpoint._about_us(TruncatedError(peer, self.size, len(view), self.id))
            if self.data is None:
                await self.endpoint._run(self.endpoint._fetch(self._unfetched(), len(view), view))
            else:
                view[: self.size] = self.data
            return view[: self.size]

    def decline(self) -> None:
        """Skip the data of a rendezvous. The send succeeds, and the data never travels."""
        if self._claim is not None:
            self.endpoint._driver.end(self._claim.drop)
            self._claim = None

    def _unfetched(self) -> ProbeResult:
        if self._claim is None:
            raise WithdrawnError(
                "the data was declined, or not fetched before its handler returned"
            )
        return self._claim


def send(endpoint: "Endpoint", id: int, header: BufferLike, data: BufferLike) -> Steps[None]:
    id, driver = arguments.unsigned(id, "id", ID_BITS), endpoint._driver
    head = header if type(header) is bytes else bytes(arguments.readable(header, "header"))
    if len(head) > MAX_HEADER:
        raise ValueError(f"header has {len(head)} bytes, and the limit is {MAX_HEADER}")
    with arguments.readable(data) as view:
        now, connection = driver.now(), endpoint._connection
        sends = driver.guard.run(connection.send_am, id, head, view, driver.packs(now), now)
        try:
            yield from endpoint._finish_sends(sends)
        except BaseException:
            for each in sends:
                driver.run_cleanup(connection.cancel, each)
            raise


async def handle_all(endpoint: "Endpoint", handlers: dict[int, Handler]) -> None:
    """Run an endpoint's handlers one at a time, so that a slow one pushes back."""
    connection, scheduler, run = endpoint._connection, endpoint._scheduler, endpoint._guard.run
    try:
        while endpoint._guard.failure is None:
            generation, found = connection.generation, run(connection.take_am, handlers)
            if found is None:
                if not connection.has_eof and scheduler.poll():
                    continue
                return
            with contextlib.suppress(Error):  # it was withdrawn, or its epoch is over
                if isinstance(found, ProbeResult):
                    fetching = endpoint._fetch(found, ALL_BITS, told=False)
                    id, payload = found.tag, (await endpoint._run(fetching)).data
                else:
                    id, payload, _ = found
                if generation == connection.generation and (
                    parts := run(connection.unpack_am, payload)
                ):
                    await _handle(handlers.get(id), ActiveMessage(id, *parts, endpoint))
            if scheduler.must_pause():
                await scheduler.pause()
    except GeneratorExit:  # its loop is gone
        raise
    except BaseException as error:
        if not (connection.discarded or endpoint._driver.closed):
            endpoint._driver.loop.call_later(RESUME_DELAY, _resume, endpoint, repr(error))
        raise
    finally:
        endpoint._am_job = None


def _resume(endpoint: "Endpoint", cause: str) -> None:
    """Somebody cancelled a handler's task, or an interrupt ended it. Those behind it still run."""
    if not (endpoint._connection.discarded or endpoint._driver.closed):
        endpoint._log("warning", "an active-message handler was stopped", cause=cause)
        endpoint.worker._start_handling(endpoint)


async def _handle(handler: Handler | None, message: ActiveMessage) -> None:
    context = contextvars.copy_context()  # what one handler sets, the next must not see
    context.run(handling.set, message)
    try:
        if handler is not None and inspect.isawaitable(
            result := context.run(call_interruptibly, handler, message)
        ):
            await _within(context, _awaited(result))
    except (Exception, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and (task is None or task.cancelling()):
            raise
        if not outcomes.tells_of_end(error, message.endpoint._connection):
            message.endpoint._log(
                "error", "an active-message handler failed", id=message.id, exc_info=error
            )
    finally:
        message._returned = True
        message.decline()


@interruptible
async def _awaited(awaitable: Awaitable[object]) -> None:
    await awaitable


@types.coroutine
def _within(context: contextvars.Context, coroutine: Any) -> Generator[Any, Any, None]:
    """Await a coroutine in another context, at a tenth of the cost of a task."""
    step, value = coroutine.send, None
    while True:
        try:
            awaited = context.run(step, value)
        except StopIteration:
            return
        try:
            step, value = coroutine.send, (yield awaited)
        except BaseException as error:
            step, value = coroutine.throw, error
