"""Many connections to one socket, which live and die with one process."""

from collections import OrderedDict
from typing import TYPE_CHECKING

from aioucx.transport.neighbour import Neighbour

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection

MAX_WATCHERS = 64


class KeepaliveGroup:
    """Only some keep the usual keepalive interval. When one finds its peer gone, all check."""

    __slots__ = ("_relaxed", "members", "neighbour")

    def __init__(self) -> None:
        self.members: dict[Connection, None] = {}
        self.neighbour = Neighbour()
        self._relaxed: OrderedDict[Connection, None] = OrderedDict()

    def add(self, connection: "Connection") -> bool:
        """Say whether the newcomer may relax."""
        self.members[connection] = None
        if relaxed := len(self.members) - len(self._relaxed) > MAX_WATCHERS:
            self._relaxed[connection] = None
        return relaxed

    def remove(self, connection: "Connection", peer_is_gone: bool) -> None:
        del self.members[connection]
        self._relaxed.pop(connection, None)
        while self._relaxed and (
            peer_is_gone or len(self.members) - len(self._relaxed) < MAX_WATCHERS
        ):
            self._relaxed.popitem(last=False)[0].watch_closely()
