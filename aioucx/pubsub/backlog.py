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
        self._queue: deque[Packed] = deque()
        self._first = 0  # the number of the first in the queue, or else `next_number`
        self._gaps: dict[int, int] = {}  # from a number that the queue lacks, to the next it has
        self._extra: set[int] = set()  # the numbers in the queue that `max_count` leaves out
        self._spared: OrderedDict[str, tuple[int, Packed]] = OrderedDict()  # older than the queue

    def __len__(self) -> int:
        return len(self._queue) + len(self._spared)

    @property
    def spares_too_much(self) -> bool:
        return self.spared_size > self._max_size

    def append(self, event: Packed) -> None:
        self._queue.append(event)
        self.next_number += 1
        self.size += len(event) + EVENT_COST
        if len(self._queue) > self.max_count or self.size > self._max_size:
            self._trim()

    def extend(self, first: int, events: Sequence[Packed], *, extra: bool) -> None:
        """Add events whose numbers follow each other."""
        if not events:
            return
        if not self._queue:
            self._first = first
        elif first != self.next_number:
            self._gaps[self.next_number] = first
        self._queue.extend(events)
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

    def pop(self, spared: bool = True) -> tuple[int, Packed]:
        """The oldest event with its number: of all, or of those that are not `spared`."""
        if spared and self._spared:
            _, (number, event) = self._spared.popitem(last=False)
            self.spared_size -= len(event) + EVENT_COST
            return number, event
        number, event = self._first, self._queue.popleft()
        self.size -= len(event) + EVENT_COST
        self._first = self._gaps.pop(number + 1, number + 1) if self._gaps else number + 1
        if self._extra:
            self._extra.discard(number)
        return number, event

    def pop_batch(self, most: int, room: int) -> tuple[int, list[Packed], bool]:
        """The oldest event, and those like it that follow it directly, within the bounds.

        Gives the first number, the events, and whether they are outside `max_count`. It is for the
        publisher, whose queue has no gaps.
        """
        if not (self._spared or self._extra):
            return self._first, self._pop_ordinary(most, room), False
        waiting, extra = self._spared.values() or enumerate(self._queue, self._first), self._extra
        first = next(iter(self._spared.values()))[0] if self._spared else self._first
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
        for held in self._queue, self._gaps, self._extra, self._spared:
            held.clear()
        self._first, self.size, self.spared_size = self.next_number, 0, 0

    def _pop_ordinary(self, most: int, room: int) -> list[Packed]:
        queue, batch, cost = self._queue, list[Packed](), 0
        for _ in range(min(most, len(queue))):
            if (with_next := cost + len(queue[0]) + EVENT_COST) > room and batch:
                break
            batch.append(queue.popleft())
            cost = with_next
        self._first += len(batch)
        self.size -= cost
        return batch

    def _trim(self) -> None:
        queue = self._queue
        while len(queue) - len(self._extra) > self.max_count or (
            self.size > self._max_size and len(queue) > 1
        ):
            number, event = self.pop(spared=False)
            if (topic := self._retained_topic(event)) is None:
                self.lost += 1
            else:
                self.forget(topic)
                self._spared[topic] = number, event
                self.spared_size += len(event) + EVENT_COST
