"""Flow control for the items of one stream or upload, at the end that sends and that reads."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

WINDOW = 256 * 1024  # bytes of items that the reading program has not yet taken
MAX_WINDOW = 16 * 1024 * 1024  # to which that grows, for a quick reader on a long path
ITEM_COST = 256  # bytes of the window that an item takes beside its own
_ROUND_TRIPS_AHEAD = 4  # of reading that a window grows to cover

Part = bytearray | Exception | asyncio.Task[bytearray | Exception]
"""Bytes, or why there are none, or the task that is fetching them."""


class SendWindow:
    """What may still be sent. The item that uses up the bytes may overshoot."""

    def __init__(self, size: int, items: int | None = None) -> None:
        self._size = size
        self._items = items or math.inf
        self._grown = asyncio.Event()

    def grow(self, size: int, items: int = 0) -> None:
        self._size += size
        self._items += items
        self._grown.set()

    def spend(self, size: int) -> None:
        self._size -= size + ITEM_COST
        self._items -= 1

    async def wait(self) -> None:
        while self._size <= 0 or self._items <= 0:
            self._grown.clear()
            await self._grown.wait()


class ReceiveWindow:
    """Holds the items that have come, and grants their room again as the program takes them.

    Attributes:
        allowance: The bytes that the sender has been granted, and that have not come.
        held: The bytes that wait to be taken.
    """

    def __init__(
        self,
        round_trip: float,
        grant: Callable[[int, int], None],
        allowance: int,
        read_ahead: int | None = None,
    ) -> None:
        self.allowance = allowance
        self.held = 0
        self._round_trip = round_trip
        self._grant = grant
        self._read_ahead = read_ahead
        self._size = WINDOW
        self._items: deque[tuple[int, Part]] = deque()
        self._done_items = 0  # taken, and not yet granted again
        self._loop = asyncio.get_running_loop()
        self._taken, self._taken_since = 0, self._loop.time()  # bytes, for the program's rate

    def __len__(self) -> int:
        return len(self._items)

    def put(self, size: int, item: Part) -> None:
        self._items.append((size + ITEM_COST, item))
        self.allowance -= size + ITEM_COST
        self.held += size + ITEM_COST

    def peek(self) -> Part:
        return self._items[0][1]

    def take(self) -> Part:
        if self._taken >= self._size:  # only now, when the time for those items has been spent
            self._widen()
        cost, item = self._items.popleft()
        self.held -= cost
        self._done_items += 1
        self._taken += cost
        return item

    def top_up(self) -> None:
        """Grant the bytes that are free, so that more come while the last item is in use."""
        if (free := self._size - self.held - self.allowance) >= WINDOW // 2:
            self.allowance += free
            self._grant(free, 0)

    def ask_for_one(self) -> None:
        """Grant only enough for the item that the program waits for."""
        if not self._items and self.allowance <= 0:
            self._grant(1 - self.allowance, 0)
            self.allowance = 1

    def return_items(self) -> None:
        """The program has come back for more, so it is done with the items that it took."""
        if self._read_ahead and 2 * self._done_items >= self._read_ahead:
            self._grant(0, self._done_items)
            self._done_items = 0

    def _widen(self) -> None:
        """Grow the window, if the program reads so quickly that the round trip would hold it up."""
        now, round_trip = self._loop.time(), self._round_trip
        if now > self._taken_since + round_trip:
            rate = self._taken / (now - self._taken_since)
            wanted = min(int(_ROUND_TRIPS_AHEAD * round_trip * rate), MAX_WINDOW)
            self._size = max(wanted, self._size)
            self._taken, self._taken_since = 0, now
