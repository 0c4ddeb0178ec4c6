"""At an exit: delivering what sends have returned, with the connections left open."""

from collections import defaultdict

from aioucx.engine.connection import Connection
from aioucx.engine.lifecycle import jobs
from aioucx.engine.lifecycle.ending import Ending, Progress, Scope


class Delivery(Ending):
    """It goes on while each peer takes data, and gives up one that has stopped."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope, "send", "the peers to take what was sent, as the program exits")
        self._progress = defaultdict[Connection, Progress](Progress)

    def _advance(self, now: float) -> bool:
        owed = [each for each in self._context.connections.values() if each.holds_accepted]
        clock = self._context.timers.clock(now)
        for connection in owed:
            if self._progress[connection].idle_time(connection.progress, clock) >= jobs.GRACE:
                connection.give_up(f"it took nothing for {jobs.GRACE:g} s, as the program exits")
        return not owed
