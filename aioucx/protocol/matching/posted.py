"""Receives that came before their message."""

from collections import OrderedDict
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from aioucx.errors import Error
from aioucx.protocol.matching.arrivals import Arrival
from aioucx.protocol.operations import Operation

if TYPE_CHECKING:
    from aioucx.protocol.matching.inbox import Inbox
    from aioucx.protocol.matching.matcher import Matcher


class Receive(Operation):
    """It is done when its message is whole, or is known not to fit."""

    __slots__ = ("buffer", "limit", "mask", "match", "serial", "source", "tag")

    def __init__(
        self, source: "Inbox | Matcher", tag: int, mask: int, limit: int, buffer: memoryview | None
    ) -> None:
        super().__init__()
        self.source = source
        self.tag = tag & mask
        self.mask = mask
        self.limit = limit
        self.buffer = buffer
        self.serial = source.next_serial()
        self.match: tuple[Inbox, Arrival] | None = None

    def consume(self) -> None:
        """The caller has taken the outcome, so there is no way back."""
        if self.match is not None:
            self.match[0].abandon(self.match[1])
        self.match = self.buffer = None

    def cancel(self) -> None:
        """Leave everything as if this had never been posted, even if it is done."""
        if self.match is None:
            self.source.posted.discard(self)
        else:
            self.match[0].unbind(self)
        self.buffer = None


class PostedReceives:
    """Finds the earliest receive for a tag, with one look-up for each mask in use."""

    __slots__ = ("by_mask",)

    def __init__(self) -> None:
        self.by_mask: dict[int, dict[int, OrderedDict[Receive, None]]] = {}

    def __iter__(self) -> Iterator[Receive]:
        for by_tag in self.by_mask.values():
            for receives in by_tag.values():
                yield from receives

    def add(self, receive: Receive) -> None:
        by_tag = self.by_mask.setdefault(receive.mask, {})
        receives = by_tag.get(receive.tag)
        if receives is None:
            by_tag[receive.tag] = OrderedDict({receive: None})
        elif next(reversed(receives)).serial < receive.serial:
            receives[receive] = None
        else:  # its message was withdrawn, and it returns to its old place
            in_order = sorted([*receives, receive], key=attrgetter("serial"))
            by_tag[receive.tag] = OrderedDict.fromkeys(in_order)

    def discard(self, receive: Receive) -> None:
        by_tag = self.by_mask.get(receive.mask, {})
        if receive in (receives := by_tag.get(receive.tag, OrderedDict())):
            del receives[receive]
            if not receives:
                del by_tag[receive.tag]
            if not by_tag:
                del self.by_mask[receive.mask]

    def fail(self, error: Error) -> None:
        for receive in self:
            receive.finish(error)
        self.by_mask.clear()

    def find(self, tag: int, rival: Receive | None = None) -> Receive | None:
        """The earliest receive that takes this tag, or `rival` if that is earlier."""
        for mask, by_tag in self.by_mask.items():
            for receive in by_tag.get(tag & mask, ()):
                if receive.waiter is None or not receive.waiter.has_left():
                    if rival is None or receive.serial < rival.serial:
                        rival = receive
                    break
        return rival
