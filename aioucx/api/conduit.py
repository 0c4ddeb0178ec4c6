"""A connection as a task uses it: operations that are awaited, can be cancelled, and may raise."""

import contextlib
import math
from copy import copy
from time import monotonic
from typing import Any, NoReturn

from aioucx.api.driver import Driver
from aioucx.api.message import Message, receive
from aioucx.engine.connection import Connection
from aioucx.errors import EndpointResetError, Error
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.operations import Operation
from aioucx.protocol.sender import Send
from aioucx.protocol.session import Session


class Conduit:
    """What an endpoint's tags, streams, active messages and remote memory access all go through."""

    __slots__ = ("_told", "connection", "driver")

    def __init__(self, driver: Driver, connection: Connection) -> None:
        self.driver = driver
        self.connection = connection
        self._told = False  # whether the application knows that the connection has ended

    def __del__(self) -> None:
        # Nobody can read what an ended connection left in its stream, so its room must come back.
        if self.connection.ended and self.connection.session.receiver.credit.queued:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                if not self.driver.reactor.stopped:
                    self.driver.loop.call_soon_threadsafe(self.connection.abort)

    def session(self) -> Session:
        """The current session, after raising any reset that the application has not heard of."""
        self.driver.check_caller()
        if self.connection.unreported_reset is not None:
            self.tell(self.connection.unreported_reset)
        return self.connection.session

    def tell(self, error: Error) -> NoReturn:
        self._note_told(error)
        raise copy(error) from None

    async def wait(self, operation: Operation) -> None:
        await self.driver.wait(operation)
        if operation.error is not None:
            self.tell(operation.error)

    async def send(self, *sends: Send) -> None:
        """Send messages side by side. This releases the views that they hold."""
        views = [part for send in sends for part in send.parts if isinstance(part, memoryview)]
        try:
            sender = self.session().sender
            for send in sends:
                sender.start(send)
            try:
                self.dispatch()
                for send in sends:
                    await self.wait(send)
            except BaseException:
                for send in sends:
                    sender.cancel(send)
                if any(send.transfer is not None for send in sends):
                    self.connection.copy_borrowed_buffers()
                raise
        finally:
            for view in views:
                view.release()

    def dispatch(self) -> None:
        self.driver.must_pause()  # only to start a turn: the wait that follows does the pausing
        self.driver.dispatch(self.connection, 0, monotonic())

    async def receive(
        self, inbox: Inbox, tag: int, mask: int, limit: int, buffer: memoryview | None = None
    ) -> Message[Any]:
        try:
            return await receive(self.driver, inbox, tag, mask, limit, buffer)
        except Error as error:
            self._note_told(error)
            raise

    async def flush(self) -> None:
        flush = self._open_session().flush()
        self.dispatch()
        await self.wait(flush)

    async def drain(self) -> None:
        session = self._open_session()
        self.connection.transmit(monotonic())
        await self.wait(session.drain())

    async def reset(self) -> None:
        self.driver.check_caller()
        if self.connection.cause is not None:
            self.tell(self.connection.cause)
        await self.wait(self.connection.reset(monotonic()))

    async def close(self, grace: float = math.inf) -> None:
        """Close. Without a `grace` to keep to, raise any loss that is news."""
        connection = self.connection
        self.driver.check_caller()
        told = self._told  # by now: another task's error does not excuse a close that is under way
        connection.close(monotonic() + grace)
        try:
            await self.wait_ended()
        except BaseException:
            self.abort()
            raise
        if connection.loss is not None and grace == math.inf and not told:
            self._told = True
            self.tell(connection.loss)

    def abort(self) -> None:
        if not self.driver.forked:
            self._told = True
            self.connection.abort()

    async def wait_ended(self) -> None:
        if not self.connection.ended:
            self.connection.end_watchers.add(watcher := Operation())
            try:
                await self.driver.wait(watcher)
            finally:
                self.connection.end_watchers.discard(watcher)

    def _open_session(self) -> Session:
        session = self.session()
        if session.receiver.tags.discarded and self.connection.cause is not None:
            self.tell(self.connection.cause)
        return session

    def _note_told(self, error: Error) -> None:
        connection = self.connection
        if isinstance(error, EndpointResetError):
            connection.unreported_reset = None
        elif connection.cause is not None and error.args == connection.cause.args:
            self._told = True
