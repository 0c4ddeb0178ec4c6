"""A stream at the client: an iterator over items that a task receives as they come."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, cast

import aioucx
from aioucx.rpc import wire
from aioucx.rpc.calling import Caller
from aioucx.rpc.connection import Connection
from aioucx.rpc.errors import value_of
from aioucx.rpc.request import Request
from aioucx.rpc.windows import WINDOW, ReceiveWindow
from aioucx.services.tasks import from_finaliser, spawn


class Stream(AsyncGenerator[Any, None]):
    """What the program holds. A real generator would end for good if a read of it timed out."""

    def __init__(self, caller: Caller, request: Request, client: object) -> None:
        self._reader = _Reader(caller, request)
        self._client = client  # which would close if it were dropped

    def __del__(self) -> None:
        if (task := self._reader.task) is not None and not task.done():
            from_finaliser(task.get_loop(), task.cancel)

    async def __anext__(self) -> Any:
        try:
            return await self._reader.next()
        finally:
            del self  # or the traceback of a cancelled loop would keep the stream open

    def asend(self, value: None) -> Coroutine[Any, Any, Any]:
        return self.__anext__()

    async def athrow(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        await self.aclose()
        raise error or kind

    async def aclose(self) -> None:
        """Cancel the generator, and discard the unread items."""
        self._reader.stop(aioucx.EndpointClosedError("the stream was closed before its end"))
        if (task := self._reader.task) is not None and task is not asyncio.current_task():
            await asyncio.wait([task])


class _Reader:
    """Receives all the time, so that a stream's items take none of the other calls' credit."""

    def __init__(self, caller: Caller, request: Request) -> None:
        self.task: asyncio.Task[None] | None = None
        self._caller = caller
        self._request = request
        self._window: ReceiveWindow | None = None
        self._changed = asyncio.Event()
        self._end: Exception | None = None  # what reads raise after the last item

    async def next(self) -> Any:
        if self.task is None and self._end is None:
            self.task = spawn(self._receive())
            self.task.add_done_callback(self._note_end)
        if self._window is not None:
            self._window.return_items()
        while not self._window:
            if self._end is not None:
                raise self._end.with_traceback(None)
            self._changed.clear()
            await self._changed.wait()
        try:
            reply = cast(bytearray, self._window.take())
            self._window.top_up()
            return value_of(reply, self._caller.errors)
        except Exception as error:
            self.stop(error)
            raise

    def stop(self, cause: Exception) -> None:
        """Reads raise `cause` from now on, unless the stream has been read to its end."""
        if self._window or self._end is None:
            self._end = cause
        self._window = None
        self._changed.set()
        if self.task is not None:
            self.task.cancel()

    async def _receive(self) -> None:
        end: Exception = StopAsyncIteration()
        try:
            await self._caller.run(self._request, self._listen, None)
        except Exception as error:
            end = error
        if self._end is None:
            self._end = end

    def _note_end(self, _: object) -> None:
        if self._end is None:
            self._end = aioucx.PeerLostError("the stream's task was cancelled")
        self._changed.set()

    def _listen(self, connection: Connection, number: int) -> Callable[[bytearray], None]:
        def grant(size: int, items: int) -> None:
            if self._end is None:
                connection.post(wire.GRANT.pack(size, items), wire.MORE | number)

        def put(item: bytearray) -> None:
            self._request.is_spent = True
            window.put(len(item), item)
            self._changed.set()

        read_ahead = self._request.options.read_ahead
        window = self._window = ReceiveWindow(connection.round_trip, grant, WINDOW, read_ahead)
        return put
