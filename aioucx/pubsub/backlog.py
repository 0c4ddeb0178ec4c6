"""The events that wait for one subscriber, at either end, and which of them are lost first."""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence

from aioucx.pubsub.wire import Packed

EVENT_COST = 128  # bytes that a waiting event takes beside its own


class Backlog:
    """Numbered events. It loses the oldest, but spares the newest retained one of each topic.

    Args:
        retained_topic: Gives the topic of an event that is retained, and otherwise `None`.

    Attributes:
        max_count: How many events may wait, besides extra ones and those that are spared.
        next_number: The one after that of the last event that was added.
        size: The cost of the events that wait, but for the spared.
        spared_size: The cost of the retained events that would otherwise have been lost.
        lost: How many events it has lost.
    """

    def __init__(
        self, max_count: int, max_size: int, retained_topic: Callable[[Packed], str | None]
    ) -> None:
        self.max_count = max_count
        self.next_number = self.size = self.spared_size = self.lost = 0
        self._max_size = max_size
        self._retained_topic = retained_topic
        self._queue: deque[tuple[int, Packed]] = deque()
        self._extra: set[int] = set()  # the numbers in the queue that `max_count` leaves out
        self._spared: OrderedDict[str, tuple[int, Packed]] = OrderedDict()  # older than the queue

    def __len__(self) -> int:
        return len(self._queue) + len(self._spared)

    @property
    def spares_too_much(self) -> bool:
        return self.spared_size > self._max_size

    def append(self, event: Packed) -> None:
        self._queue.append((self.next_number, event))
        self.next_number += 1
        self.size += len(event) + EVENT_COST
        if len(self._queue) > self.max_count or self.size > self._max_size:
            self._trim()

    def extend(self, first: int, events: Sequence[Packed], *, extra: bool) -> None:
        """Add events whose numbers follow each other."""
        self._queue.extend(enumerate(events, first))
        self.next_number = first + len(events)
        self.size += sum(map(len, events)) + len(events) * EVENT_COST
        if extra:
            self._extra.update(range(first, self.next_number))
        self._trim()

    def forget(self, topic: str) -> None:
        """Lose the event that was spared for a topic, if there is one."""
        if (entry := self._spared.pop(topic, None)) is not None:
            self.spared_size -= len(entry[1]) + EVENT_COST
            self.lost += 1

    def pop(self) -> tuple[int, Packed]:
        """The oldest event, with its number."""
        if self._spared:
            _, entry = self._spared.popitem(last=False)
            self.spared_size -= len(entry[1]) + EVENT_COST
        else:
            entry = self._queue.popleft()
            self.size -= len(entry[1]) + EVENT_COST
            if self._extra:
                self._extra.discard(entry[0])
        return entry

    def pop_batch(self, most: int, room: int) -> tuple[int, list[Packed], bool]:
        """The oldest event, and those like it that follow it directly, within the bounds.

        Gives the first number, the events, and whether they are outside `max_count`.
        """
        waiting, extra = self._spared.values() or self._queue, self._extra
        first, _ = next(iter(waiting))
        are_spared, are_extra = bool(self._spared), first in extra
        batch: list[Packed] = []
        for expected, (number, event) in zip(range(first, first + most), waiting, strict=False):
            room -= len(event) + EVENT_COST
            if batch and (room < 0 or number != expected or (number in extra) != are_extra):
                break
            batch.append(event)
        for _ in batch:
            self.pop()
        return first, batch, are_spared or are_extra

    def clear(self) -> None:
        for held in self._queue, self._extra, self._spared:
            held.clear()
        self.size = self.spared_size = 0

    def _trim(self) -> None:
        queue = self._queue
        while len(queue) - len(self._extra) > self.max_count or (
            self.size > self._max_size and len(queue) > 1
        ):
            number, event = queue.popleft()
            self._extra.discard(number)
            self.size -= (cost := len(event) + EVENT_COST)
            if (topic := self._retained_topic(event)) is None:
                self.lost += 1
            else:
                self.forget(topic)
                self._spared[topic] = number, event
                self.spared_size += cost
