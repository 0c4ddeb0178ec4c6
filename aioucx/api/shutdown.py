"""A listener's orderly end: what it waits for, and which endpoints it closes itself."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from aioucx.api.endpoint import Endpoint
from aioucx.engine import Connection, Engine

if TYPE_CHECKING:
    from aioucx.api.listener import Listener

TICK = 0.01  # seconds between two looks at what is left, at least
REST_FACTOR = 4  # times the length of a look, so that a crowd leaves time for its handlers
ANSWER_TIME = 1.0  # seconds that a caller of `Worker.recv` gets for each message


def rest_after_look(began: float, now: float, deadline: float) -> float:
    return min(max(TICK, REST_FACTOR * (now - began)), deadline - now)


class ReadingWatch:
    """What a shutdown can tell of those who read from the worker, be they tasks or threads.

    `lag` is the time for which a reader may have taken a message without anybody knowing.
    """

    def __init__(self, engine: Engine, lag: float) -> None:
        self._engine = engine
        self._lag = lag
        self._read_out_at: dict[Connection, float] = {}
        self._unread_bytes = engine.unread_bytes
        self._last_read_at = monotonic()

    def has_answered(self, connection: Connection, now: float) -> bool:
        """Whether an open connection is read to its EOF, and no reply is to be expected."""
        unfinished = connection.has_unread or connection.is_fetching
        if connection.cause is not None or not connection.has_eof or unfinished:
            return False
        # A reader that is back for more has answered. Of one that is not, we cannot know.
        since = self._read_out_at.setdefault(connection, now)
        return now >= since + (self._lag if self._engine.is_receiving else ANSWER_TIME)

    def is_reading(self, now: float) -> bool:
        """Whether the program seems to be taking messages."""
        if (unread_bytes := self._engine.unread_bytes) != self._unread_bytes:
            self._unread_bytes, self._last_read_at = unread_bytes, now
        return now < self._last_read_at + ANSWER_TIME


class Shutdown:
    """One call of `Listener.shutdown`. It waits for no task that is in such a call itself."""

    def __init__(self, listener: "Listener") -> None:
        self._listener = listener
        self._worker = listener.worker
        self._host = listener._host
        self._watch = ReadingWatch(self._host.engine, lag=0)

    async def run(self, grace: float) -> None:
        deadline = monotonic() + grace
        for endpoint in list(self._listener._endpoints):
            self._host.tidy(endpoint._connection.request_eof, monotonic())
        while True:
            began = monotonic()
            endpoints, tasks = self._look(began)
            if not endpoints:
                return
            if (now := monotonic()) >= deadline:
                break
            await asyncio.sleep(rest_after_look(began, now, deadline))
        count = len(endpoints)
        self._host.log("warning", "aborting endpoints that outlast the shutdown", count=count)
        await self._worker._abort_all(endpoints, tasks)

    def _look(self, now: float) -> tuple[set[Endpoint], set[asyncio.Task[None]]]:
        """The endpoints that are not done with, and the handlers that serve them."""
        listener, serving = self._listener, self._listener._serving_tasks()
        callers = {endpoint for task, endpoint in serving.items() if task in listener._stoppers}
        tasks = {task for task, endpoint in serving.items() if endpoint not in callers}
        in_hand = [
            reader.endpoint
            for reader in self._worker._readers
            if reader.is_looping and reader.task not in listener._stoppers
        ]
        busy = {serving[task] for task in tasks}
        busy.update(each for each in in_hand if each is not None and each._listener is listener)
        live = listener._endpoints.keys() - callers
        if listener._handler is None:
            unowned = live if listener._auto_accept else live.intersection(listener._backlog)
            for endpoint in unowned - busy:
                if self._watch.has_answered(endpoint._connection, now):
                    self._host.tidy(endpoint._connection.close)
        if self._watch.is_reading(now) or in_hand:
            busy.update(each for each in listener._departed if not each._connection.read_out)
        return live | busy, tasks
