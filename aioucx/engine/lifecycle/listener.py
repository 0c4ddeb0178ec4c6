"""A listener: its backlog, and the connections that came through it."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from aioucx.engine.connection import Connection
from aioucx.engine.wait import Wait
from aioucx.errors import EndpointClosedError, Error
from aioucx.protocol.operations import Operation
from aioucx.transport.link import Address

Screen = Callable[[Address], str | None]
"""Runs the program's code, and gives the reason to refuse a client, if there is one."""

NEVER_ACCEPTED = "stopped listening before it accepted the connection"


class Accept(Wait):
    """A call of `accept`. When it is done without an error, it has a `connection`."""

    connection: Connection | None = None


class Listener:
    """It is open from `Lifecycle.listen` until `Lifecycle.close_listener`.

    Attributes:
        handler: The program's function for each connection, which only the driver calls.
        holder: For the driver: what is to live for as long as this is open.
        members: Its connections that have not ended.
        departed: With `auto_accept`: those that have, and still hold messages for the worker.
        stoppers: The shutdowns that somebody waits for, each with its caller.
    """

    def __init__(
        self, handler: Any, screen: Screen | None, auto_accept: bool, holder: object = None
    ) -> None:
        self.handler = handler
        self.screen = screen
        self.auto_accept = auto_accept
        self.holder = holder
        self.members: dict[Connection, None] = {}
        self.departed: dict[Connection, None] = {}
        self.stoppers: dict[Operation, object] = {}
        self._end: Error | None = None
        self._backlog: OrderedDict[Connection, None] = OrderedDict()
        self._accepts: OrderedDict[Wait, None] = OrderedDict()
        self._watchers: dict[Wait, None] = {}

    @property
    def is_closed(self) -> bool:
        return self._end is not None

    def has_room(self, limit: int) -> bool:
        """A full backlog first loses the connections that have nothing left to offer."""
        if len(self._backlog) >= limit:
            for connection in [each for each in self._backlog if each.ended]:
                if not connection.has_unread:
                    del self._backlog[connection]
        return len(self._backlog) < limit

    def is_unowned(self, connection: Connection) -> bool:
        """Whether no part of the program is in charge of closing it."""
        return self.auto_accept or connection in self._backlog

    def fault_of(self, connection: Connection) -> str:
        """Why closing it would be no clean end: the program has never heard of it."""
        unknown = connection in self._backlog and not connection.counters.messages_received
        return NEVER_ACCEPTED if unknown else ""

    def accept(self) -> Accept:
        accept = Accept("accept", "a client to connect", self._cancel_accept, is_idle=True)
        self._accepts[accept] = None
        self._serve_accepts()
        return accept

    def watch_close(self) -> Wait:
        """An operation that is done when it is closed, and no shutdown is under way."""
        watcher = Wait("serve_forever", "the listener to close", self._forget, is_idle=True)
        self._watchers[watcher] = None
        self._tell_watchers()
        return watcher

    def add(self, connection: Connection) -> None:
        connection.listener = self
        self.members[connection] = None
        if self.handler is None and not self.auto_accept:
            self._backlog[connection] = None
            self._serve_accepts()

    def remove(self, connection: Connection) -> None:
        del self.members[connection]
        if self.auto_accept and not connection.read_out:
            self.departed[connection] = None

    def close(self, name: str) -> None:
        self._end, self.holder = EndpointClosedError(f"the listener on {name} is closed"), None
        self._serve_accepts()
        self._tell_watchers()

    def clear_backlog(self) -> None:
        self._backlog.clear()

    def forget_stopper(self, shutdown: Operation) -> None:
        self.stoppers.pop(shutdown, None)
        self._tell_watchers()

    def _serve_accepts(self) -> None:
        while self._accepts and (self._backlog or self.is_closed):
            accept, _ = self._accepts.popitem(last=False)
            assert isinstance(accept, Accept)
            if self._backlog:
                accept.connection, _ = self._backlog.popitem(last=False)
            accept.finish(self._end if accept.connection is None else None)

    def _cancel_accept(self, accept: Wait) -> None:
        assert isinstance(accept, Accept)
        self._accepts.pop(accept, None)
        if accept.connection is not None:
            self._backlog[accept.connection] = None
            self._backlog.move_to_end(accept.connection, last=False)
            self._serve_accepts()

    def _forget(self, watcher: Wait) -> None:
        self._watchers.pop(watcher, None)

    def _tell_watchers(self) -> None:
        while self._watchers and self.is_closed and not self.stoppers:
            self._watchers.popitem()[0].finish()
