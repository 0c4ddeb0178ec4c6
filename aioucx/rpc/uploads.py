"""An argument that is an async iterator, as its method gets it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import aioucx
from aioucx.rpc import wire
from aioucx.rpc.admission import Budget
from aioucx.rpc.windows import ITEM_COST, Part, ReceiveWindow
from aioucx.services.messages import ProtocolError, decode


class Upload(AsyncIterator[Any]):
    """The client sends nothing before the first read. Cancelling a read loses nothing."""

    def __init__(
        self, round_trip: float, budget: Budget, grant: Callable[[int, int], None]
    ) -> None:
        self._budget = budget
        self._window = ReceiveWindow(round_trip, grant, allowance=0)
        self._changed = asyncio.Event()
        self._end: Exception | None = None

    async def __anext__(self) -> Any:
        while self._end is None and not self._has_item():
            self._ask(waiting=True)
            self._changed.clear()
            await self._changed.wait()
        if self._end is not None:
            raise self._end.with_traceback(None)
        try:
            value = _value_of(self._take())
        except Exception as error:
            self.close(error)
            raise
        self._ask(waiting=False)
        return value

    def put(self, size: int, item: Part) -> None:
        if self._window.allowance <= 0:
            raise ProtocolError("an upload has more items than its window allows")
        self._window.put(size, item)
        self._budget.held += size + ITEM_COST
        if isinstance(item, asyncio.Task):
            item.add_done_callback(lambda _: self._changed.set())
        self._changed.set()

    def close(self, cause: Exception) -> None:
        """Discard the unread items. Reads raise `cause`, unless it has ended before."""
        self._end = self._end or cause
        self._changed.set()
        while self._window:
            if isinstance(item := self._take(), asyncio.Task):
                item.cancel()

    def _has_item(self) -> bool:
        if not self._window:
            return False
        return not isinstance(item := self._window.peek(), asyncio.Task) or item.done()

    def _take(self) -> Part:
        held, item = self._window.held, self._window.take()
        self._budget.release(held - self._window.held)
        return item

    def _ask(self, *, waiting: bool) -> None:
        if self._budget.has_room:
            self._window.top_up()
        if waiting:
            self._window.ask_for_one()


def _value_of(part: Part) -> Any:
    data = part.result() if isinstance(part, asyncio.Task) else part
    if isinstance(data, Exception):
        raise data
    if data == wire.END:
        raise StopAsyncIteration
    item = decode(data, "an uploaded item")
    if type(item) is not list or len(item) != 1:
        raise aioucx.DecodeError("an uploaded item is not a list of one value")
    return item[0]
