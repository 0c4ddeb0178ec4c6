"""A received message, and the one way in which every kind of receive waits for it."""

import asyncio
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from aioucx.api.driver import Driver
from aioucx.errors import TruncatedError
from aioucx.protocol.matching.arrivals import IncomingTransfer, size_of
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.matching.matcher import Matcher
from aioucx.protocol.matching.posted import Receive

if TYPE_CHECKING:
    from aioucx.api.endpoint import Endpoint

COPY_STEP = 1024 * 1024  # bytes copied between looks at the clock

Data = TypeVar("Data", bytearray, memoryview)


@dataclass(slots=True, eq=False, repr=False)
class Message(Generic[Data]):
    """What a receive returns."""

    data: Data
    """A `bytearray` from `recv`; from `recv_into`, a `memoryview` of the part that was filled."""
    tag: int
    """The tag that it was sent with."""
    endpoint: "Endpoint"
    """The endpoint that it came through."""

    def __repr__(self) -> str:
        return f"<Message of {len(self.data)} bytes with tag {self.tag} on {self.endpoint!r}>"


async def receive(
    driver: Driver,
    source: Inbox | Matcher,
    tag: int,
    mask: int,
    limit: int,
    buffer: memoryview | None = None,
) -> Message[Any]:
    """Receive up to `limit` bytes: into `buffer` if they fit there, and else into a new one."""
    driver.check_caller()
    operation = Receive(source, tag, mask, limit, buffer)
    source.post(operation)
    try:
        await driver.wait(operation)
        data = await _collect(driver, operation)
    except asyncio.CancelledError:
        await _evacuate(driver, operation)
        raise
    else:
        match = operation.match
        operation.consume()
    finally:
        operation.cancel()  # which does nothing to one that was consumed
        if buffer is not None:
            buffer.release()  # or a traceback would keep a bytearray from being resized
    if operation.error is not None:
        raise copy(operation.error)  # one error may fail many operations, each with its traceback
    assert match is not None
    inbox, arrival = match
    connection = inbox.peer.owner
    if data is None:
        raise TruncatedError(connection.name, size_of(arrival), limit, arrival[0])
    return Message(data, arrival[0], connection.endpoint())


async def _evacuate(driver: Driver, operation: Receive) -> None:
    """Copy most of what has come out of a cancelled caller's buffer, without holding the loop."""
    while operation.match is not None:
        transfer = operation.match[1][1]
        if not (isinstance(transfer, IncomingTransfer) and transfer.save(COPY_STEP)):
            break
        await driver.pause()


async def _collect(driver: Driver, operation: Receive) -> bytearray | memoryview | None:
    """The bytes of a finished receive, in the place that it asked for. `None` if it failed."""
    if operation.match is None or operation.error is not None:
        return None
    arrival, buffer = operation.match[1], operation.buffer
    payload, size = arrival[1], size_of(arrival)
    if size > operation.limit:
        return None
    step = COPY_STEP
    if isinstance(payload, IncomingTransfer):
        step *= 4**payload.returns  # a copy starts over, and must outrun a short time-out at last
        if payload.target is not None:
            return payload.target[:size]
        payload = payload.data
    if buffer is None or size > len(buffer):
        return payload
    with memoryview(payload) as view:
        for start in range(0, size, step):
            if start and driver.must_pause():
                await driver.pause()
            stop = min(start + step, size)
            buffer[start:stop] = view[start:stop]
    return buffer[:size]
