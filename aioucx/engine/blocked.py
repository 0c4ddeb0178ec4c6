"""The connections that wait for room in the socket's send buffer."""

from collections import OrderedDict
from typing import TYPE_CHECKING

from aioucx.engine.timers import Timer, Timers
from aioucx.transport.link import Link
from aioucx.transport.rtt import GRANULARITY
from aioucx.transport.work import MAX_ITEMS

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection


class BlockedSenders:
    """They go on in the order in which they came, once the link has sent what it had to keep.

    The socket is tried by a timer, so that no driver needs to watch it. An ACK for one of them
    shows that the buffer has drained a little, and brings the next try forward.
    """

    __slots__ = ("_link", "_timer", "_timers", "_waiting")

    def __init__(self, link: Link, timers: Timers) -> None:
        self._link = link
        self._timers = timers
        self._timer = Timer(self._handle_timer)
        self._waiting: OrderedDict[Connection, None] = OrderedDict()

    def add(self, connection: "Connection", now: float) -> None:
        self._timers.arm(self._timer, now if connection in self._waiting else now + GRANULARITY)
        self._waiting[connection] = None

    def _handle_timer(self, now: float) -> None:
        self._link.send_unsent()
        for _ in range(min(len(self._waiting), MAX_ITEMS)):
            if self._link.unsent or self._waiting.popitem(last=False)[0].transmit(now):
                break
        if self._waiting or self._link.unsent:
            self._timers.arm(self._timer, now + GRANULARITY)
