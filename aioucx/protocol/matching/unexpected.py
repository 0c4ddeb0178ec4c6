"""The unexpected queue: messages that came before their receive."""

from bisect import insort
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from operator import itemgetter

from aioucx.protocol.matching.arrivals import Arrival
from aioucx.wire.frames import ALL_BITS

MAX_UNINDEXED = 4096  # bounds the indexing that one receive can be left to do
_LONG_CHAIN = 64  # a deque takes ten times the memory of a short list
_serial = itemgetter(2)


class UnexpectedQueue:
    """Finds the oldest message with a tag in constant time.

    Most messages are received in order, so one is indexed only when a receive has to pass it.
    """

    __slots__ = ("_by_tag", "indexed", "recent")

    def __init__(self) -> None:
        self.indexed: OrderedDict[int, Arrival] = OrderedDict()  # by serial; older than `recent`
        self.recent: deque[Arrival] = deque()
        self._by_tag: dict[int, list[Arrival] | deque[Arrival]] = {}

    def __bool__(self) -> bool:
        return bool(self.recent or self.indexed)

    def __iter__(self) -> Iterator[Arrival]:
        return chain(self.indexed.values(), self.recent)

    def extend(self, arrivals: Sequence[Arrival]) -> None:
        self.recent += arrivals
        while len(self.recent) > MAX_UNINDEXED:
            self._index_one()

    def find(self, tag: int, mask: int) -> Arrival | None:
        if mask != ALL_BITS:
            return next((each for each in self if not (each[0] ^ tag) & mask), None)
        if same_tag := self._by_tag.get(tag):
            return same_tag[0]
        while self.recent:
            if self.recent[0][0] == tag:
                return self.recent[0]
            self._index_one()
        return None

    def remove(self, arrival: Arrival) -> None:
        tag, _, serial = arrival
        while serial not in self.indexed:
            if self.recent[0] is arrival:
                self.recent.popleft()
                return
            self._index_one()
        del self.indexed[serial]
        same_tag = self._by_tag[tag]
        del same_tag[next(at for at, each in enumerate(same_tag) if each is arrival)]
        if not same_tag:
            del self._by_tag[tag]
        if not self.indexed:  # only `clear` gives the tables of a long backlog back
            self.indexed.clear()
            self._by_tag.clear()

    def take_all(self) -> list[Arrival]:
        arrivals = list(self)
        self.indexed.clear()
        self.recent.clear()
        self._by_tag.clear()
        return arrivals

    def restore(self, arrival: Arrival) -> None:
        """Put a message back in its place."""
        tag, _, serial = arrival
        while self.recent and _serial(self.recent[0]) < serial:
            self._index_one()
        older = list(takewhile(serial.__gt__, self.indexed))
        self.indexed[serial] = arrival
        for each in (serial, *reversed(older)):
            self.indexed.move_to_end(each, last=False)
        insort(self._by_tag.setdefault(tag, []), arrival, key=_serial)

    def _index_one(self) -> None:
        tag, _, serial = arrival = self.recent.popleft()
        self.indexed[serial] = arrival
        same_tag = self._by_tag.get(tag)
        if same_tag is None:
            self._by_tag[tag] = [arrival]
        elif len(same_tag) == _LONG_CHAIN:
            self._by_tag[tag] = deque([*same_tag, arrival])
        else:
            same_tag.append(arrival)
