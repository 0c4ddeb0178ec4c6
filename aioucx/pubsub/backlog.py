"""The events that wait for one subscriber, at either end, and which of them are lost first."""

from collections import OrderedDict, deque
from itertools import count, repeat
from typing import Any

EVENT_COST = 128  # bytes that a waiting event takes beside its own

Item = Any  # the bytes of an event or, at a subscriber, the error that takes its place

Entry = tuple[int, Item, int, str | None, bool]
"""An event's number, the event, its cost, its topic if it is retained, and whether it is earlier.

An *earlier* event was retained before the subscriber asked for it.
"""


class Backlog:
    """A queue that loses its oldest events, except for the newest retained one of each topic.

    Attributes:
        max_count: How many events may wait, besides earlier ones and those that are spared.
        size: The cost of the events that wait, but for the spared.
        spared_size: The cost of the retained events that would otherwise have been lost.
        lost: How many events it has lost.
    """

    def __init__(self, max_count: int, max_size: int) -> None:
        self.max_count = max_count
        self.size = self.spared_size = self.lost = 0
        self._max_size = max_size
        self._count = 0
        self._queue: deque[Entry] = deque()
        self._spared: OrderedDict[str, Entry] = OrderedDict()  # all older than the queue
        self._newest: dict[str, int] = {}  # by topic, the number of its retained event

    def __len__(self) -> int:
        return len(self._queue) + len(self._spared)

    @property
    def spares_too_much(self) -> bool:
        return self.spared_size > self._max_size

    def append(self, number: int, event: Item, size: int, topic: str | None, earlier: bool) -> None:
        """Add an event. It is retained if it has a `topic`."""
        if topic is not None:
            self.forget(topic)
            self._newest[topic] = number
        self._queue.append((number, event, size + EVENT_COST, topic, earlier))
        self.size += size + EVENT_COST
        self._count += not earlier
        if self._count > self.max_count or self.size > self._max_size:
            self._trim()

    def extend(self, first: int, events: list[bytes]) -> None:
        """Add events that are not retained, and whose numbers follow each other."""
        costs = [len(event) + EVENT_COST for event in events]
        self._queue.extend(zip(count(first), events, costs, repeat(None), repeat(False)))
        self.size += sum(costs)
        self._count += len(events)
        self._trim()

    def forget(self, topic: str) -> None:
        """Treat the topic's retained event as any other, if it still waits."""
        self._newest.pop(topic, None)
        if (entry := self._spared.pop(topic, None)) is not None:
            self.spared_size -= entry[2]
            self.lost += 1

    def pop(self) -> Entry:
        if self._spared:
            _, entry = self._spared.popitem(last=False)
            self.spared_size -= entry[2]
        else:
            entry = self._queue.popleft()
            self.size -= entry[2]
            self._count -= not entry[4]
        if (topic := entry[3]) is not None and self._newest.get(topic) == entry[0]:
            del self._newest[topic]
        return entry

    def pop_run(self, most: int, room: int) -> tuple[int, list[bytes], bool]:
        """The oldest event, and those that follow it directly and are as early, within the bounds.

        Gives the first number, the events, and whether they are earlier ones.
        """
        first, event, cost, _, earlier = self.pop()
        run, queue, spared = [event], self._queue, self._spared
        room -= cost
        for expected in range(first + 1, first + min(most, len(self) + 1)):
            number, event, cost, _, is_earlier = next(iter(spared.values())) if spared else queue[0]
            room -= cost
            if room < 0 or number != expected or is_earlier != earlier:
                break
            run.append(event)
            self.pop()
        return first, run, earlier

    def clear(self) -> None:
        for held in self._queue, self._spared, self._newest:
            held.clear()
        self.size = self.spared_size = self._count = 0

    def _trim(self) -> None:
        while self._count > self.max_count or (self.size > self._max_size and len(self._queue) > 1):
            self._push_out()

    def _push_out(self) -> None:
        number, _, cost, topic, earlier = entry = self._queue.popleft()
        self.size -= cost
        self._count -= not earlier
        if topic is not None and self._newest.get(topic) == number:
            self._spared[topic] = entry
            self.spared_size += cost
        else:
            self.lost += 1
