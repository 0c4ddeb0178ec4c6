"""The unexpected queue: messages that came before their receive."""

from collections.abc import Iterator, Sequence
from itertools import chain

from aioucx.protocol.matching.arrivals import Arrival
from aioucx.protocol.matching.sorted_keys import SortedKeys
from aioucx.wire.frames import ALL_BITS

MAX_UNINDEXED = 4096  # bounds the indexing that one receive can be left to do
_TAG_UNIT = ALL_BITS + 1  # a key holds the tag above the serial


class ArrivalIndex:
    """Messages in the order of their serials, and by tag."""

    __slots__ = ("_by_tag", "_in_order", "by_serial")

    def __init__(self) -> None:
        self.by_serial: dict[int, Arrival] = {}
        self._in_order = SortedKeys()
        self._by_tag = SortedKeys()

    def __iter__(self) -> Iterator[Arrival]:
        return map(self.by_serial.__getitem__, self._in_order)

    def add(self, arrival: Arrival) -> None:
        tag, _, serial = arrival
        self.by_serial[serial] = arrival
        self._in_order.add(serial)
        self._by_tag.add(tag * _TAG_UNIT + serial)

    def remove(self, arrival: Arrival) -> None:
        tag, _, serial = arrival
        self._in_order.remove(serial)
        del self.by_serial[serial]
        self._by_tag.remove(tag * _TAG_UNIT + serial)

    def find(self, tag: int) -> Arrival | None:
        key = self._by_tag.first_from(tag * _TAG_UNIT)
        if key is None or key // _TAG_UNIT != tag:
            return None
        return self.by_serial[key % _TAG_UNIT]


class UnexpectedQueue:
    """Finds the oldest message with a tag, and takes out or puts back any, without a search.

    Most messages are received in order, so one is indexed only when a receive has to pass it.
    """

    __slots__ = ("indexed", "recent")

    def __init__(self) -> None:
        self.indexed: ArrivalIndex | None = None  # older than `recent`, and never empty
        self.recent: list[Arrival] = []  # the oldest last; an empty deque would take 760 bytes

    def __bool__(self) -> bool:
        return self.indexed is not None or bool(self.recent)

    def __len__(self) -> int:
        index = self.indexed
        return len(self.recent) + (0 if index is None else len(index.by_serial))

    def __iter__(self) -> Iterator[Arrival]:
        return chain(self.indexed or (), reversed(self.recent))

    def extend(self, arrivals: Sequence[Arrival]) -> None:
        recent = self.recent
        recent[:0] = arrivals[::-1]
        while len(recent) > MAX_UNINDEXED:
            self._index(recent.pop())

    def find(self, tag: int, mask: int) -> Arrival | None:
        if mask != ALL_BITS:
            for each in self:
                if not (each[0] ^ tag) & mask:
                    return each
            return None
        if self.indexed is not None and (found := self.indexed.find(tag)) is not None:
            return found
        recent = self.recent
        while recent:
            if recent[-1][0] == tag:
                return recent[-1]
            self._index(recent.pop())
        return None

    def remove(self, arrival: Arrival) -> None:
        index = self.indexed
        if index is not None and arrival[2] in index.by_serial:
            index.remove(arrival)
            if not index.by_serial:
                self.indexed = None
            return
        while (oldest := self.recent.pop()) is not arrival:
            self._index(oldest)

    def take_all(self) -> list[Arrival]:
        arrivals = list(self)
        self.indexed = None
        self.recent.clear()
        return arrivals

    def restore(self, arrival: Arrival) -> None:
        """Put a message back in its place."""
        recent = self.recent
        while recent and recent[-1][2] < arrival[2]:
            self._index(recent.pop())
        self._index(arrival)

    def _index(self, arrival: Arrival) -> None:
        if self.indexed is None:
            self.indexed = ArrivalIndex()
        self.indexed.add(arrival)
