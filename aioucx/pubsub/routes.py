"""Which subscribers want a topic, at a cost that does not grow with the number of topics."""

from collections import Counter
from typing import Generic, TypeVar

Subscriber = TypeVar("Subscriber")


class Routes(Generic[Subscriber]):
    """Subscribers by prefix. Topics with the same longest prefix share one remembered answer."""

    def __init__(self) -> None:
        self._by_prefix: dict[str, dict[Subscriber, None]] = {}
        self._length_counts = Counter[int]()
        self._lengths: list[int] = []  # of the prefixes, the longest first
        self._answers: dict[str, dict[Subscriber, None]] = {}

    def add(self, prefix: str, subscriber: Subscriber) -> None:
        if prefix not in self._by_prefix:
            self._by_prefix[prefix] = {}
            self._count(len(prefix), 1)
        self._by_prefix[prefix][subscriber] = None
        self._answers.clear()

    def discard(self, prefix: str, subscriber: Subscriber) -> None:
        if subscriber in (subscribers := self._by_prefix.get(prefix, {})):
            del subscribers[subscriber]
            self._answers.clear()
            if not subscribers:
                del self._by_prefix[prefix]
                self._count(len(prefix), -1)

    def find(self, topic: str) -> dict[Subscriber, None]:
        """Each subscriber to any prefix of the topic, once."""
        for length in self._lengths:
            if (prefix := topic[:length]) in self._by_prefix:
                return self._answers.get(prefix) or self._gather(prefix)
        return {}

    def _gather(self, prefix: str) -> dict[Subscriber, None]:
        found: dict[Subscriber, None] = {}
        for length in self._lengths:
            found |= self._by_prefix.get(prefix[:length], {})
        self._answers[prefix] = found
        return found

    def _count(self, length: int, change: int) -> None:
        self._length_counts[length] += change
        if not self._length_counts[length]:
            del self._length_counts[length]
        if len(self._length_counts) != len(self._lengths):
            self._lengths = sorted(self._length_counts, reverse=True)
