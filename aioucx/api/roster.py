"""Who belongs to a worker: turns the engine's connections into endpoints, and keeps them."""

import asyncio
import contextvars
import weakref
from collections.abc import Callable

from aioucx.api import active
from aioucx.api.active import ActiveMessages
from aioucx.api.conduit import Conduit
from aioucx.api.endpoint import Endpoint
from aioucx.api.member import Member, close_all
from aioucx.api.reception import Handler, Reception, Screen
from aioucx.api.runtime import Runtime
from aioucx.config import Config
from aioucx.engine.connection import Connection
from aioucx.net.names import plain_address
from aioucx.net.udp import UdpSocket
from aioucx.transport.link import Address
from aioucx.wire.frames import AM_CHANNEL


class Roster:
    """A worker's endpoints, listener and tasks."""

    def __init__(
        self,
        socket: UdpSocket,
        config: Config,
        make_endpoint: Callable[[Conduit, ActiveMessages], Endpoint],
        private: bool,
    ) -> None:
        self.runtime = Runtime(socket, config, self)
        self.members: dict[Connection, Member] = {}  # the live ones
        self._make_endpoint = make_endpoint
        self._private = private  # if so, it ends with its last listener or endpoint
        self._reception: Reception | None = None
        self._receptions: dict[Connection, Reception] = {}  # the one that each came through
        self._tasks: set[asyncio.Task[None]] = set()
        self._am_handlers: dict[int, active.Handler] = {}
        self._unhandled: set[Member] = set()  # with active messages that lack a handler, perhaps

    def __del__(self) -> None:
        self.runtime.abandon()

    def listen(self, handler: Handler | None, screen: Screen | None) -> Reception:
        if self._reception is not None:
            raise RuntimeError(f"the worker on {self.runtime.name} already has a listener")
        self._reception = Reception(
            self.runtime, handler, screen, self._tasks, self._stop_listening
        )
        self.runtime.driver.task_context = contextvars.copy_context()
        self.runtime.events = lambda: self  # a server goes on even if nobody refers to it
        return self._reception

    def set_am_handler(self, id: int, handler: active.Handler | None) -> None:
        if handler is None:
            self._am_handlers.pop(id, None)
            return
        self._am_handlers[id] = handler
        for member in self._unhandled:
            member.active.start_handling(self._tasks)

    async def close(self, hurry: bool) -> None:
        self.runtime.driver.check_caller()
        self.runtime.refuse_more()
        if self._reception is not None:
            self._reception.close()
        try:
            await close_all(self.runtime, self.members.values(), self._tasks, hurry)
        finally:
            self._discard_all()

    def abort(self) -> None:
        if self.runtime.driver.forked:
            return
        self.runtime.refuse_more()
        if self._reception is not None:
            self._reception.close()
        for member in list(self.members.values()):
            member.conduit.abort()
        self._discard_all()

    def screen(self, address: Address, by_worker_address: bool) -> str | None:
        if self._reception is not None:
            return self._reception.screen(plain_address(address))
        return None if by_worker_address else "the worker there is not listening"

    def handle_opened(self, connection: Connection, accepted: bool) -> None:
        conduit = Conduit(self.runtime.driver, connection)
        messages = ActiveMessages(conduit, self._am_handlers)
        member = Member(self._make_endpoint(conduit, messages), conduit, messages)
        self.members[connection] = member
        connection.endpoint = weakref.ref(member.endpoint)
        if accepted and self._reception is not None:
            self._receptions[connection] = self._reception
            self._reception.welcome(member)

    def handle_closed(self, connection: Connection) -> None:
        member = self.members.pop(connection)
        connection.endpoint = lambda: member.endpoint  # for as long as it has unread messages
        if reception := self._receptions.pop(connection, None):
            reception.members.discard(member)
        if not connection.session.receiver.inbox(AM_CHANNEL).queue or self._am_handlers:
            self._unhandled.discard(member)
        self._end_if_idle()

    def handle_active_message(self, connection: Connection) -> None:
        self._unhandled.add(member := self.members[connection])
        member.active.start_handling(self._tasks)

    def _stop_listening(self) -> None:
        self._reception = None
        self.runtime.events = weakref.ref(self)
        self._end_if_idle()

    def _end_if_idle(self) -> None:
        if self._private and not (self.members or self._reception or self.runtime.engine.dials):
            self.runtime.close()

    def _discard_all(self) -> None:
        """Drop what ended endpoints left unread, and stop."""
        for inbox in list(self.runtime.engine.context.matcher.ready):
            inbox.peer.owner.abort()
        self._unhandled.clear()
        self.runtime.close()
