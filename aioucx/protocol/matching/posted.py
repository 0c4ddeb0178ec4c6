"""Receives that came before their message."""

from collections import OrderedDict
from collections.abc import Iterator
from operator import attrgetter

from aioucx.errors import Error
from aioucx.protocol.matching.receive import Receive

_serial = attrgetter("serial")


class PostedReceives:
    """Finds the earliest receive for a tag, with one look-up for each mask in use.

    Most programs wait with one receive at a time, so the earliest stays out of the index.
    """

    __slots__ = ("_by_mask", "_first", "_in_order", "count")

    def __init__(self) -> None:
        self.count = 0
        self._first: Receive | None = None
        self._in_order = True  # false once a receive has come back behind later ones
        self._by_mask: dict[int, dict[int, OrderedDict[Receive, None]]] | None = None

    def __iter__(self) -> Iterator[Receive]:
        if self._first is not None:
            yield self._first
        for receives in self._lines():
            yield from receives

    def add(self, receive: Receive) -> None:
        first = self._first
        if not self.count:
            self._first = receive
        elif first is not None and receive.serial < first.serial:
            self._first = receive
            self._index(first)
        else:
            self._index(receive)
        self.count += 1

    def discard(self, receive: Receive) -> None:
        if receive is self._first:
            self._first = None
            self.count -= 1
            return
        if self._by_mask is None:
            return
        by_tag = self._by_mask.get(receive.mask, {})
        receives = by_tag.get(receive.wanted)
        if receives is not None and receive in receives:
            del receives[receive]
            self.count -= 1
            if not receives:
                del by_tag[receive.wanted]
            if not by_tag:
                del self._by_mask[receive.mask]
                self._by_mask = self._by_mask or None

    def fail(self, error: Error) -> None:
        for receive in self:
            receive.finish(error)
        self._first, self.count = None, 0
        self._by_mask = None

    def find(self, tag: int, rival: Receive | None = None) -> Receive | None:
        """The earliest receive that takes this tag, or `rival` if that is earlier."""
        first = self._first
        if (
            first is not None
            and tag & first.mask == first.wanted
            and (first.waiter is None or not first.waiter.has_left(first))
        ):
            return first if rival is None or first.serial < rival.serial else rival
        if self._by_mask is None:
            return rival
        if not self._in_order:
            self._sort()
        for mask, by_tag in self._by_mask.items():
            for receive in by_tag.get(tag & mask, ()):
                if receive.waiter is None or not receive.waiter.has_left(receive):
                    if rival is None or receive.serial < rival.serial:
                        rival = receive
                    break
        return rival

    def _lines(self) -> Iterator[OrderedDict[Receive, None]]:
        for by_tag in (self._by_mask or {}).values():
            yield from by_tag.values()

    def _index(self, receive: Receive) -> None:
        self._by_mask = self._by_mask or {}
        by_tag = self._by_mask.setdefault(receive.mask, {})
        receives = by_tag.get(receive.wanted)
        if receives is None:
            by_tag[receive.wanted] = OrderedDict({receive: None})
            return
        newest = next(reversed(receives))
        receives[receive] = None
        if receive.serial < next(iter(receives)).serial:  # its message was withdrawn
            receives.move_to_end(receive, last=False)
        elif receive.serial < newest.serial:
            self._in_order = False

    def _sort(self) -> None:
        """Put those that came back in their old places, all at once."""
        self._in_order = True
        for receives in self._lines():
            for receive in sorted(receives, key=_serial):
                receives.move_to_end(receive)
