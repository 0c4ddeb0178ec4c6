"""A worker's unfinished TLS handshakes: how many there may be, and when they compute."""

import math
from collections import OrderedDict
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

from aioucx.engine.context import Context
from aioucx.engine.timers import Timer
from aioucx.engine.tls.records import PLAINTEXT_SIZE
from aioucx.protocol.flow import FLOOR
from aioucx.transport.liveness import STALL
from aioucx.wire import datagrams, handshake

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection
    from aioucx.engine.tls.session import TlsSession

MAX_UNFINISHED = 256  # handshakes of clients that have not been let in
MAX_TIME = 60.0  # seconds for one of those, if `connect_timeout` is longer
SAFE_TIME = 1.0  # seconds in which it does not lose its place to a newcomer
MAX_EXPIRED = 4  # that one loop turn ends, which takes about as long as a step
# A client that is given this reason tries again.
BUSY = "it has too many unfinished TLS handshakes"


class Handshakes:
    """A step of a handshake takes about a millisecond, so each gets a loop turn of its own.

    Attributes:
        unopened: How many connections, in or out, the application has yet to be given.
    """

    def __init__(self, context: Context) -> None:
        self.unopened = 0
        self._context = context
        self._steps: OrderedDict[TlsSession, None] = OrderedDict()
        self._clients: OrderedDict[Connection, float] = OrderedDict()  # with when each began
        self._step_timer = Timer(self._start_step)
        self._expiry_timer = Timer(self._expire)
        self._time_limit = min(context.config.connect_timeout, MAX_TIME)

    @cached_property
    def plaintext(self) -> bytearray:
        """Where the records of all sessions are opened."""
        return bytearray(PLAINTEXT_SIZE)

    def make_room(self, now: float) -> bool:
        """Say whether another client may begin. If not, one that is under way will soon end."""
        clients = self._clients
        if not clients or (len(clients) < MAX_UNFINISHED and self._context.pool.free >= FLOOR):
            return True
        oldest, began = next(iter(clients.items()))
        if now < began + SAFE_TIME:
            return False
        self._reject(oldest, BUSY)
        return True

    def add(self, connection: "Connection", now: float) -> None:
        self._clients[connection] = now
        self._context.timers.arm(self._expiry_timer, now + self._time_limit)

    def forget(self, connection: "Connection") -> None:
        """It has opened, or never will."""
        self.unopened -= 1
        self._clients.pop(connection, None)

    def reject_all(self, reason: str) -> None:
        for connection in list(self._clients):
            self._reject(connection, reason)

    def request_step(self, session: "TlsSession") -> None:
        self._steps[session] = None
        self._ask_for_turn()

    def cancel_step(self, session: "TlsSession") -> None:
        self._steps.pop(session, None)

    def _ask_for_turn(self) -> None:
        self._context.timers.arm(self._step_timer, math.nextafter(self._context.now, math.inf))

    def _start_step(self, now: float, late: float) -> None:
        if self._steps:
            session, _ = self._steps.popitem(last=False)
            session.begin_step()
            if session.runs_users_code:
                aside = partial(self._context.host.call_aside, session.step, session.end_step)
                self._context.events.append((aside, False))
            else:  # so that a standby thread can, too
                session.step()
                session.end_step()
        if self._steps:
            self._ask_for_turn()

    def _expire(self, now: float, late: float) -> None:
        clients = self._clients
        if late > STALL:  # our own loop stood still
            for connection in clients:
                clients[connection] = min(clients[connection] + late, now)
        for connection, began in list(islice(clients.items(), MAX_EXPIRED)):
            if now >= began + self._time_limit:
                self._reject(connection, f"the TLS handshake took more than {self._time_limit:g} s")
        if clients:
            due = next(iter(clients.values())) + self._time_limit
            self._context.timers.arm(self._expiry_timer, max(due, math.nextafter(now, math.inf)))

    def _reject(self, connection: "Connection", reason: str) -> None:
        client_id, route = connection.peer.connection_id, connection.path.route
        reject = handshake.pack(datagrams.REJECT, client_id, handshake.pack_reason(reason))
        self._context.link.send(reject, route.address, route.source)
        connection.give_up(reason)
