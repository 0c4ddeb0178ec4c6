"""Finds each call of a client a slot on a connection: the least busy one whose server answers."""

import asyncio
import math
from collections import OrderedDict
from copy import copy

import aioucx
from aioucx.rpc import wire
from aioucx.rpc.connection import Connection
from aioucx.rpc.names import URGENT_INTERVAL, Name
from aioucx.rpc.replica import Replica
from aioucx.services import dialing
from aioucx.services.dialing import Dialer

_TICK = 0.05  # seconds between looks at the calls that wait
_ANSWER_TIME = 0.05  # seconds for which a call waits for an idler replica that has just been asked


class Pool:
    """A client's replicas, and the calls that wait for one. It dials only while there are calls.

    A call waits here and not at a replica, so the loss of one fails no call that has not left.

    Attributes:
        connections: All that are open. Retired ones finish their calls.
    """

    def __init__(self, dialers: list[Dialer], *, spread: bool) -> None:
        self.connections: dict[Connection, None] = {}
        self._connect_timeout = dialers[0].config.connect_timeout
        self._names = [Name(dialer, self._update_replicas, spread=spread) for dialer in dialers]
        self._looked_up = [name for name in self._names if name.needs_lookups]
        self._replicas: list[Replica] = []
        self._turn = 0  # where the search for the least busy begins, so that equals take turns
        # For each kind of slot, the calls in their order, and when each began to wait.
        self._lines = {
            kind: OrderedDict[asyncio.Future[Connection], float]()
            for kind in (wire.CALL, wire.OPEN)
        }
        self._waiting = 0
        self._connected_at = -math.inf  # when a replica was last seen to be connected
        self._timer: asyncio.TimerHandle | None = None
        self.closed = False
        self._update_replicas()

    def __str__(self) -> str:
        return ",".join(map(str, self._names))

    def describe(self) -> dict[str, str]:
        unknown = {str(name): f"has failed: {name.failure}" for name in self._names if name.failure}
        return unknown | {str(replica.dialer): replica.describe() for replica in self._replicas}

    def try_take_slot(self, kind: int, now: float) -> Connection | None:
        return None if self._lines[kind] or self.closed else self._pick(kind, now)

    async def take_slot(self, kind: int) -> Connection:
        """Wait in line for a slot."""
        loop, line = asyncio.get_running_loop(), self._lines[kind]
        while True:
            turn: asyncio.Future[Connection] = loop.create_future()
            line[turn] = loop.time()
            self._waiting += 1
            try:
                self._dispatch()
                connection = await turn
            except BaseException:
                if turn.done() and not turn.cancelled() and turn.exception() is None:
                    turn.result().release_slot(kind)
                raise
            finally:
                line.pop(turn, None)
                self._waiting -= 1
                if not self._waiting and self._timer is not None:
                    self._timer.cancel()
                    self._timer = None
            if connection.takes_calls:
                return connection
            connection.release_slot(kind)

    def close(self) -> list[asyncio.Task[None]]:
        """Fail all calls and begin to disconnect. Gives the tasks that then end."""
        self.closed = True
        tasks = [name.lookup for name in self._names] + [each.attempt for each in self._replicas]
        running = [task for task in tasks if task is not None and task.cancel()]
        for connection in self.connections:
            connection.close()
        self._dispatch()
        return running + [connection.task for connection in self.connections]

    def _pick(self, kind: int, now: float) -> Connection | None:
        """Take the best slot that there is, and ask after the replicas that are silent."""
        replicas, best, awaited_load, urgent = self._replicas, None, math.inf, False
        if len(replicas) > 1:
            self._turn = (self._turn + 1) % len(replicas)
            replicas = replicas[self._turn :] + replicas[: self._turn]
        for replica in replicas:
            connection = replica.connection
            if connection and now < connection.fresh_until and not connection.endpoint.closed:
                if connection.free[kind] and (best is None or connection.load < best.load):
                    best = connection
                continue
            replica.ask(now)
            if replica.failure is None and now < replica.asked_at + _ANSWER_TIME:
                load = connection.load if connection and connection.takes_calls else 0
                awaited_load = min(awaited_load, load)
            urgent |= replica.failure is not None or now > replica.asked_at + URGENT_INTERVAL
        for name in self._looked_up:
            name.refresh(now, urgent=urgent)
        # Otherwise a burst after a pause would all go to the first that answers.
        if best is None or awaited_load < best.load:
            return None
        best.free[kind] -= 1
        best.load += 1
        return best

    def _dispatch(self) -> None:
        """Give each waiting call a slot or its error, as far as they are to be had."""
        if not self._waiting:
            return
        loop = asyncio.get_running_loop()
        now = loop.time()
        if any(replica.is_connected for replica in self._replicas):
            self._connected_at = now
        else:
            for replica in self._replicas:
                replica.retry_soon(now)
        for kind, line in self._lines.items():
            while line:
                turn, since = next(iter(line.items()))
                if turn.done():
                    pass
                elif not self.closed and (connection := self._pick(kind, now)):
                    turn.set_result(connection)
                elif error := self._failure(max(since, self._connected_at), now):
                    turn.set_exception(error)
                else:
                    self._timer = self._timer or loop.call_later(_TICK, self._tick)
                    break
                del line[turn]

    def _tick(self) -> None:
        self._timer = None
        self._dispatch()

    def _failure(self, since: float, now: float) -> Exception | None:
        """The error for a call that has had no connected replica since then, if it is time."""
        if self.closed:
            return aioucx.EndpointClosedError(f"the client of {self} is closed")
        if self._connected_at == now:
            return None
        unknown = [name for name in self._names if not name.dialers]
        if now < since + self._connect_timeout:
            if unknown or any(name.lookup for name in self._names):  # which may bring replicas
                return None
            if any(not each.failure or each.failure_asked_at < since for each in self._replicas):
                return None
        elif now < since + 2 * self._connect_timeout and not all(
            each.failure for each in self._replicas
        ):
            return None  # A dial's own time-out is about to tell the cause.
        failures = [each.failure for each in self._replicas if each.failure] + [
            name.failure or aioucx.ConnectError(f"the look-up of {name} has no answer")
            for name in unknown
        ]
        if failures and (len(failures) == 1 or not isinstance(failures[0], OSError)):
            return copy(failures[0])  # such as a ConfigError, which all replicas share
        return aioucx.ConnectError("; ".join(map(str, failures)) or f"cannot connect to {self}")

    def _update_replicas(self) -> None:
        if self.closed:
            return
        known = {replica.dialer: replica for replica in self._replicas}
        wanted = dict.fromkeys(dialer for name in self._names for dialer in name.dialers)
        self._replicas = [
            known.pop(dialer) if dialer in known else Replica(dialer, self._greet, self._dispatch)
            for dialer in wanted
        ]
        for replica in known.values():
            replica.retire()
        self._dispatch()

    async def _greet(self, endpoint: aioucx.Endpoint) -> Connection:
        max_calls = await dialing.greet(endpoint, wire.HELLO, None, wire.WELCOME, wire.NAME)
        connection = Connection(endpoint, max_calls, self._dispatch)
        self.connections[connection] = None
        connection.task.add_done_callback(lambda _: self.connections.pop(connection))
        if self.closed:
            connection.close()
        return connection
