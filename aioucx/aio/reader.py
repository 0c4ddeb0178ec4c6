"""What `Worker.messages` returns."""

import asyncio
from typing import TYPE_CHECKING, Any, Self

from aioucx.base.message import Message
from aioucx.base.reader import BaseReader

if TYPE_CHECKING:
    from aioucx.aio.worker import Worker


class MessageReader(BaseReader[Message[Any]]):
    """Its caller is the task whose `async for` it is."""

    _worker: "Worker"
    _task: asyncio.Task[Any] | None = None

    def __aiter__(self) -> Self:
        self._task = asyncio.current_task()
        return self

    async def __anext__(self) -> Message[bytearray]:
        worker = self._worker
        if (message := worker._try_recv(None, self._peers)) is not None:
            self._taken[self._task] = message.endpoint._connection
        elif (message := await worker._run(self._next(self._task))) is None:
            raise StopAsyncIteration
        return message

    def _is_running(self, caller: asyncio.Task[Any] | None) -> bool:
        return caller is not None and not caller.done()
