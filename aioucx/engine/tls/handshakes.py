"""A worker's unfinished TLS handshakes: how many there may be, and when they compute."""

import math
from collections import OrderedDict
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from aioucx.engine.context import Context
from aioucx.engine.timers import Timer
from aioucx.engine.tls.records import PLAINTEXT_SIZE
from aioucx.protocol.flow import FLOOR
from aioucx.wire.handshake import Refusal, RefusalCode

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection
    from aioucx.engine.tls.session import TlsSession

MAX_UNFINISHED = 256  # handshakes of clients that have not been let in
MAX_TIME = 60.0  # seconds for one of those, if `connect_timeout` is longer
SAFE_TIME = 1.0  # seconds in which it does not lose its place to a newcomer
MAX_EXPIRED = 4  # that one loop iteration ends, which takes about as long as a step
BUSY = Refusal(RefusalCode.BUSY, "it has too many unfinished TLS handshakes")


class Handshakes:
    """A step of a handshake takes about a millisecond, so each gets a loop iteration of its own.

    Attributes:
        unopened: How many connections, in or out, the application has yet to be given.
        finished: How many have been given to it.
    """

    def __init__(self, context: Context) -> None:
        self.unopened = self.finished = 0
        self._finished_at = -math.inf  # the last of them, on the protocol clock
        self._context = context
        self._steps: OrderedDict[TlsSession, None] = OrderedDict()
        self._clients: OrderedDict[Connection, float] = OrderedDict()  # by the protocol clock
        self._step_timer = Timer(self._start_step)
        self._expiry_timer = Timer(self._expire)
        self._time_limit = min(context.config.connect_timeout, MAX_TIME)

    @cached_property
    def plaintext(self) -> bytearray:
        """Where the records of all sessions are opened."""
        return bytearray(PLAINTEXT_SIZE)

    def make_room(self, now: float) -> bool:
        """Say whether another client may begin. One that stands still gives up its place.

        In a crowd everyone is slow, and ending a handshake would waste the work done for it. So
        one that has begun stays while it waits for us, or while others finish.
        """
        clients = self._clients
        if not clients or (len(clients) < MAX_UNFINISHED and self._context.pool.free >= FLOOR):
            return True
        oldest, began = next(iter(clients.items()))
        assert oldest.tls is not None and oldest.tls.session is not None
        session = oldest.tls.session
        since = max(began, self._finished_at) if session.heard else began
        if session in self._steps or self._context.timers.clock(now) < since + SAFE_TIME:
            return False
        self._reject(oldest, BUSY)
        return True

    def add(self, connection: "Connection", now: float) -> None:
        self._clients[connection] = self._context.timers.clock(now)
        self._context.timers.arm(self._expiry_timer, now + self._time_limit)

    def handle_finished(self, connection: "Connection") -> None:
        self.finished += 1
        self._finished_at = self._context.timers.clock(self._context.now)
        self.forget(connection)

    def forget(self, connection: "Connection") -> None:
        """It has opened, or never will."""
        self.unopened -= 1
        self._clients.pop(connection, None)

    def reject_all(self, refusal: Refusal) -> None:
        for connection in list(self._clients):
            self._reject(connection, refusal)

    def request_step(self, session: "TlsSession") -> None:
        self._steps[session] = None
        self._schedule_step()

    def cancel_step(self, session: "TlsSession") -> None:
        self._steps.pop(session, None)

    def _schedule_step(self) -> None:
        self._context.timers.arm(self._step_timer, math.nextafter(self._context.now, math.inf))

    def _start_step(self, now: float) -> None:
        if self._steps:
            session, _ = self._steps.popitem(last=False)
            session.begin_step()
            if session.runs_users_code:
                self._context.call_aside(session.step, session.end_step)
            else:  # so that a standby thread can, too
                session.step()
                session.end_step()
        if self._steps:
            self._schedule_step()

    def _expire(self, now: float) -> None:
        clients, timers, limit = self._clients, self._context.timers, self._time_limit
        for connection, began in list(islice(clients.items(), MAX_EXPIRED)):
            if now >= timers.real_time(began + limit):
                text = f"the TLS handshake took more than {limit:g} s"
                self._reject(connection, Refusal(RefusalCode.OTHER, text))
        if clients:
            due = timers.real_time(next(iter(clients.values())) + limit)
            timers.arm(self._expiry_timer, max(due, math.nextafter(now, math.inf)))

    def _reject(self, connection: "Connection", refusal: Refusal) -> None:
        client_id, route = connection.peer.connection_id, connection.path.route
        self._context.link.send(refusal.pack(client_id), route.address, route.source)
        connection.give_up(refusal.text)
