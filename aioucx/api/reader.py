"""What `Worker.messages` returns."""

import asyncio
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from aioucx.api.endpoint import Endpoint
from aioucx.api.message import Message
from aioucx.engine import ALL_BITS, ALL_PEERS
from aioucx.errors import EndpointClosedError

if TYPE_CHECKING:
    from aioucx.api.worker import Worker


class MessageReader:
    """An iterator and no generator, which a time-out around one step would end for good.

    Attributes:
        task: The one whose `async for` this is.
        endpoint: That of the message which the loop's body has in hand, and may yet answer.
    """

    def __init__(self, worker: "Worker", peers: int) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.endpoint: Endpoint | None = None
        self._worker = worker
        self._peers = peers
        self._limit = worker.config.max_message_size

    @property
    def is_looping(self) -> bool:
        return self.task is not None and not self.task.done()

    def __aiter__(self) -> Self:
        self.task = asyncio.current_task()
        self._worker._readers.add(self)
        return self

    async def __anext__(self) -> Message[bytearray]:
        self.endpoint = None
        try:
            message = await self._worker._receive(None, ALL_BITS, self._limit, None, self._peers)
        except EndpointClosedError:
            self.task, loss = None, self._worker._engine.first_loss
        else:
            self.endpoint = message.endpoint
            return message
        if loss is not None and self._peers != ALL_PEERS:
            raise copy(loss)
        raise StopAsyncIteration
