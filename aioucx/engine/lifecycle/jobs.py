"""The program's code that serves connections, and what its end means for them."""

import math
import weakref
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, Protocol

from aioucx.engine.connection import Connection
from aioucx.engine.context import Context

GRACE = 3.0  # seconds without progress, after which what nobody waits for is given up
CUT_OFF = "stopped before its handler had finished"


class Job:
    """A call of a listener's handler, or a run of one connection's active-message handlers.

    Attributes:
        handler: The listener's, if that is what runs.
        runner: Its task or thread, once the driver has started that.
        is_closing: Whether it has itself begun to close the worker, or to leave the listener.
        was_cancelled: Whether the driver has cancelled it, so that even a return is no finish.
    """

    __slots__ = ("connection", "handler", "is_closing", "runner", "was_cancelled")

    def __init__(self, connection: Connection, handler: Any = None) -> None:
        self.connection = connection
        self.handler = handler
        self.runner: Any = None
        self.is_closing = self.was_cancelled = False


class Reader(Protocol):
    """A loop over a worker's messages."""

    def in_hand(self) -> Iterator[tuple[object, Connection | None]]:
        """Each task or thread in that loop, and the connection that it may be about to answer."""


class Jobs:
    """All that run on one worker."""

    def __init__(self, context: Context) -> None:
        self.running: dict[Job, None] = {}
        self._context = context
        self._readers = weakref.WeakSet[Reader]()
        self._active: dict[Connection, Job] = {}  # those that handle active messages
        self._returned: set[Connection] = set()  # from their handlers, and not yet ended

    def start_handler(self, connection: Connection, handler: Any) -> None:
        self.running[job := Job(connection, handler)] = None
        self._context.post(partial(self._context.driver.start_handler, job))

    def add(self, job: Job) -> None:
        """The driver has started to handle a connection's active messages."""
        self.running[job] = None
        self._active[job.connection] = job

    def add_reader(self, reader: Reader) -> None:
        self._readers.add(reader)

    def in_hand(self, but: Collection[object]) -> set[Connection | None]:
        """The connections that readers other than these may be about to answer."""
        taken = (each for reader in list(self._readers) for each in reader.in_hand())
        return {connection for caller, connection in taken if caller not in but}

    def cancel(self, jobs: Collection[Job]) -> None:
        for job in jobs:
            self._context.post(partial(self._context.driver.cancel_job, job))

    def end(self, job: Job, fault: str) -> None:
        """A handler's end closes its connection, which is clean only if it has finished."""
        if job not in self.running:
            return
        del self.running[job]
        connection = job.connection
        if job.handler is None:
            if self._active.get(connection) is job:
                del self._active[connection]
                if connection in self._returned:
                    self._close_after_return(connection)
        elif fault or job.was_cancelled or (connection.cut_off and connection.is_stopped):
            connection.close(GRACE, fault or CUT_OFF)
        elif connection.discarded:
            connection.close(math.inf)
        else:
            self._returned.add(connection)
            if not (connection.has_eof and connection in self._active):  # else more is to be done
                self._close_after_return(connection)

    def handle_closed(self, connection: Connection) -> None:
        if connection in self._returned and connection.discarded:
            self._returned.remove(connection)
            if count := connection.discarded_messages:
                event = "a handler returned with messages unread, which are discarded"
                connection.log("warning", event, count=count)

    def _close_after_return(self, connection: Connection) -> None:
        connection.close(math.inf)
        if connection.ended:
            self.handle_closed(connection)
