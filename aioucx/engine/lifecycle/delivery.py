"""At an exit: delivering what sends have returned, with the connections left open."""

from collections import defaultdict
from collections.abc import Iterable

from aioucx.engine.connection import Connection
from aioucx.engine.lifecycle import jobs
from aioucx.engine.lifecycle.ending import Ending, Progress, Scope
from aioucx.protocol.operations import Operation


class Delivery(Ending):
    """It goes on while each peer takes data, and gives up one that has stopped.

    A flush alone would wait for sends that have not returned. Waiting until nothing is owed would
    never end beside a thread that keeps sending. So either is enough.
    """

    def __init__(self, scope: Scope, connections: Iterable[Connection], now: float) -> None:
        super().__init__(scope, "send", "the peers to take what was sent, as the program exits")
        self._progress = defaultdict[Connection, Progress](Progress)
        self._flushes = {
            each: each.flush(False, now) for each in connections if each.holds_accepted
        }
        for flush in self._flushes.values():
            flush.waiter = self

    def wake(self, operation: Operation) -> None:
        self.look_soon()

    def has_left(self, operation: Operation) -> bool:
        return False

    def _advance(self, now: float) -> bool:
        clock = self._context.timers.clock(now)
        for connection, flush in list(self._flushes.items()):
            is_flushed = flush.done and flush.error is None
            if is_flushed or connection.ended or not connection.holds_accepted:
                flush.waiter = None
                connection.cancel(self._flushes.pop(connection))
            elif self._progress[connection].idle_time(connection.progress, clock) >= jobs.GRACE:
                connection.give_up(f"it accepted no data for {jobs.GRACE:g} s during our exit")
        return not self._flushes
