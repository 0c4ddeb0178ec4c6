"""`Listener.shutdown`: answer all that was asked, and then end."""

from aioucx.engine.connection import Connection
from aioucx.engine.lifecycle.ending import LOOK_INTERVAL, Ending, Progress, Scope
from aioucx.engine.lifecycle.listener import Listener

ANSWER_TIME = 1.0  # seconds that a caller of `Worker.recv` gets for each message
OUTLASTED = "its listener shut down, and the grace ran out"


class Shutdown(Ending):
    """It waits for no task or thread that is in a shutdown itself."""

    def __init__(
        self, scope: Scope, listener: Listener, caller: object, grace: float, now: float
    ) -> None:
        super().__init__(scope, "shutdown", "the listener's endpoints and handlers to finish")
        self._listener = listener
        self._deadline = now + grace
        self._aborted = False
        self._reading = Progress()
        self._read_out_at: dict[Connection, float] = {}
        listener.stoppers[self] = caller
        for connection in listener.members:
            connection.request_eof(now)

    def cancel(self) -> None:
        self._listener.forget_stopper(self)

    def _advance(self, now: float) -> bool:
        if not self._has_work_left(now):
            self._listener.forget_stopper(self)
            return True
        return False

    def _has_work_left(self, now: float) -> bool:
        listener, callers = self._listener, list(self._listener.stoppers.values())
        jobs = [job for job in self._jobs.running if job.connection.listener is listener]
        stopping = {job.connection for job in jobs if job.runner in callers}
        jobs = [job for job in jobs if job.connection not in stopping]
        if self._aborted:
            return bool(jobs)
        in_hand = self._jobs.in_hand(but=callers)
        busy = {job.connection for job in jobs}
        busy.update(each for each in in_hand if each is not None and each.listener is listener)
        live = [each for each in listener.members if each not in stopping]
        for connection in live:
            unattended = listener.is_unowned(connection) and connection not in busy
            if unattended and self._is_answered(connection, now):
                connection.close(fault=listener.fault_of(connection))
        is_reading = self._reading.idle_time(self._context.pool.queued, now) < ANSWER_TIME
        departed = list(listener.departed) if is_reading or in_hand else []
        if not (count := len({*live, *busy, *departed})) or now < self._deadline:
            return count > 0
        self._context.log("warning", "aborting endpoints that outlast the shutdown", count=count)
        self._aborted = True
        for connection in [*live, *(job.connection for job in jobs), *departed]:
            connection.abort(OUTLASTED)
        self._jobs.cancel(jobs)
        return bool(jobs)

    def _is_answered(self, connection: Connection, now: float) -> bool:
        """Whether an open connection is read to its EOF, and no reply is to be expected."""
        unfinished = connection.has_unread or connection.is_fetching
        if connection.cause is not None or not connection.has_eof or unfinished:
            return False
        # A reader that is back for more has answered. Of one that is not, we cannot know.
        since = self._read_out_at.setdefault(connection, now)
        return now >= since + (LOOK_INTERVAL if self._context.matcher.posted.count else ANSWER_TIME)
