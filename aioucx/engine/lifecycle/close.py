"""Closing a worker, or leaving a listener's block: the connections end, and their handlers."""

import math
from collections import Counter

from aioucx.engine.connection import Connection
from aioucx.engine.lifecycle import jobs as job_rules
from aioucx.engine.lifecycle.ending import Ending, Progress, Scope
from aioucx.engine.lifecycle.jobs import CUT_OFF, Job
from aioucx.engine.lifecycle.listener import Listener

LEAST_QUIET = 0.05  # seconds; a peer's loop may take that long to send what it has accepted


class Close(Ending):
    """Closes every connection of a worker at once, and waits for the handlers.

    A connection whose peer has ended keeps its unread messages until they are done.

    Args:
        caller: The task or thread that asks. If it is a handler, neither it nor the handlers that
            began to close before it are waited for, as those wait for it.
        fault: Why the end is not clean, if it is not.
        outlives_caller: If the waiting is cancelled, whether to go on delivering, and not abort.
    """

    def __init__(self, scope: Scope, caller: object, fault: str, outlives_caller: bool) -> None:
        super().__init__(scope, "close", "the endpoints to close, and their handlers to finish")
        self._caller = caller
        self._excused: set[Job] = set()
        for job in self._jobs.running:
            if job.runner is not None and job.runner is caller:
                job.is_closing = True
                self._excused = {each for each in self._jobs.running if each.is_closing}
        self._fault = fault
        self._outlives_caller = outlives_caller
        self._served = {*self._connections(), *(job.connection for job in self._other_jobs())}
        self._reading = Progress()
        self._sent = {each: _count_sent(each) for each in self._served}
        self._cancelled_jobs = False

    def cancel(self) -> None:
        if self.done:
            return
        jobs = self._other_jobs()
        unfinished = {job.connection for job in jobs if job.handler is not None}
        for connection in self._connections():
            if not self._outlives_caller:
                connection.abort()
            else:
                fault = CUT_OFF if connection in unfinished else self._fault_of(connection)
                connection.close(job_rules.GRACE, fault)
        self._cancel_jobs(jobs)

    def _connections(self) -> list[Connection]:
        """Those that it is to end, and that have not ended."""
        return list(self._context.connections.values())

    def _other_jobs(self) -> list[Job]:
        return [job for job in self._jobs.running if job not in self._excused]

    def _advance(self, now: float) -> bool:
        jobs, connections = self._other_jobs(), self._connections()
        is_stalled = self._is_stalled(now)
        if jobs and is_stalled and not self._cancelled_jobs:
            event = "cancelling handlers that outlast the close"
            self._context.log("warning", event, count=len(jobs))
            self._cancel_jobs(jobs)
        unclosed = [each for each in connections if _is_unclosed(each)]
        if self._fault:
            for connection in connections:
                if not connection.peer_has_ended:
                    connection.close(job_rules.GRACE, self._fault)
        else:
            handled = {job.connection for job in jobs if job.handler is not None}
            for connection in self._due(unclosed, jobs, is_stalled, now):
                if connection in handled:  # how the handler ends will tell whether this is clean
                    connection.stop()
                else:
                    connection.close(math.inf, self._fault_of(connection))
        return not (jobs or connections)

    def _due(
        self, unclosed: list[Connection], jobs: list[Job], is_stalled: bool, now: float
    ) -> list[Connection]:
        """Those to close now."""
        return unclosed

    def _fault_of(self, connection: Connection) -> str:
        if connection.is_stopped and connection.cut_off:
            return self._fault or CUT_OFF
        listener = connection.listener
        return self._fault or ("" if listener is None else listener.fault_of(connection))

    def _cancel_jobs(self, jobs: list[Job]) -> None:
        if not self._cancelled_jobs:
            self._cancelled_jobs = True
            self._jobs.cancel(jobs)

    def _is_stalled(self, now: float) -> bool:
        """Whether nothing was read for the grace, and no long message is still on its way out."""
        if self._cancelled_jobs:
            return True
        read = 0 if self._fault else sum(each.counters.messages_received for each in self._served)
        if self._reading.idle_time(read, now) < job_rules.GRACE:
            return False
        before, self._sent = self._sent, {each: _count_sent(each) for each in self._served}
        for connection, (messages, datagrams) in self._sent.items():
            is_same_message = messages <= before[connection][0] + 1 and not connection.is_flushed
            if is_same_message and datagrams != before[connection][1] and not self._fault:
                self._reading.restart()
                return False
        return True


class ListenerClose(Close):
    """Unless there is a fault, what the peers have sent is handled first."""

    def __init__(self, scope: Scope, listener: Listener, caller: object, fault: str) -> None:
        self._listener = listener
        self._began = math.inf
        super().__init__(scope, caller, fault, outlives_caller=True)

    def _connections(self) -> list[Connection]:
        return list(self._listener.members)

    def _other_jobs(self) -> list[Job]:
        return [job for job in super()._other_jobs() if job.connection.listener is self._listener]

    def _advance(self, now: float) -> bool:
        if self._listener.stoppers and not self._fault:
            return False
        self._began = min(self._began, now)
        if finished := super()._advance(now):
            self._listener.clear_backlog()
        return finished

    def _due(
        self, unclosed: list[Connection], jobs: list[Job], is_stalled: bool, now: float
    ) -> list[Connection]:
        counts = Counter(job.connection for job in jobs)
        in_hand = self._jobs.in_hand(but=[self._caller])
        has_reader = self._listener.auto_accept and bool(
            in_hand or self._context.matcher.posted.count
        )
        due = []
        for connection in unclosed:
            if counts[connection]:
                is_idle = counts[connection] == 1 and connection.awaits_message
                is_due = is_idle and self._is_quiet(connection, now)
            elif has_reader and not is_stalled:
                is_due = connection not in in_hand and self._is_quiet(connection, now)
            else:
                is_due = True
            if is_due:
                due.append(connection)
            else:
                connection.request_eof(now)
        return due

    def _is_quiet(self, connection: Connection, now: float) -> bool:
        """Whether all that came is read, and nothing more seems to be on its way."""
        if connection.has_unread or connection.is_fetching:
            return False
        quiet = now - max(self._began, connection.heard_at)
        return connection.has_eof or quiet >= max(2 * connection.round_trip, LEAST_QUIET)


def _is_unclosed(connection: Connection) -> bool:
    return connection.is_stopped or not (connection.discarded or connection.peer_has_ended)


def _count_sent(connection: Connection) -> tuple[int, int]:
    """Its messages, and its datagrams."""
    counters = connection.counters
    return counters.eager_sends + counters["rndv_sends"], connection.datagrams_sent
