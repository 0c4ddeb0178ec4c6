"""One address of a client: keeps a connection to it that answers, while calls want one."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable

import aioucx
from aioucx.rpc.connection import Connection
from aioucx.services.dialing import LONGEST_PAUSE, RETRY_PAUSE, SUSPECT_AFTER, Dialer
from aioucx.services.tasks import spawn
from aioucx.units import about_time


class Replica:
    """A server, as far as a client knows it.

    Attributes:
        connection: The latest one.
        attempt: Asks the server for an answer, or connects to it.
        asked_at: When the latest attempt began.
        failure: Why the last attempt to connect failed, unless it succeeded.
        failure_asked_at: When that attempt began.
    """

    def __init__(
        self,
        dialer: Dialer,
        greet: Callable[[aioucx.Endpoint], Awaitable[Connection]],
        on_change: Callable[[], None],
    ) -> None:
        self.dialer = dialer
        self.connection: Connection | None = None
        self.attempt: asyncio.Task[None] | None = None
        self.asked_at = self.failure_asked_at = -math.inf
        self.failure: Exception | None = None
        self._greet = greet
        self._on_change = on_change
        self._retry_at = -math.inf
        self._pause = RETRY_PAUSE

    @property
    def is_connected(self) -> bool:
        return self.connection is not None and self.connection.takes_calls

    def describe(self) -> str:
        attempt, connection = self.attempt, self.connection
        waited = about_time(attempt.get_loop().time() - self.asked_at) if attempt else None
        if connection is not None and connection.takes_calls:
            silence = f", and has not answered for {waited}" if waited else ""
            return f"is connected, with {connection.load} running{silence}"
        if self.failure is not None:
            return f"has failed: {self.failure}"
        return f"has been dialled for {waited}" if waited else "is not connected"

    def ask(self, now: float) -> None:
        """See to it that the server is heard from soon, if it is there."""
        if self.attempt is None and now >= self._retry_at:
            self.asked_at, self.attempt = now, spawn(self._reach())
            self.attempt.add_done_callback(self._end_attempt)

    def retry_soon(self, now: float) -> None:
        """No server takes calls, so a long pause would be one for the caller too."""
        self._retry_at = min(self._retry_at, now + RETRY_PAUSE)

    def retire(self) -> None:
        if self.attempt is not None:
            self.attempt.cancel()
        if self.connection is not None:
            self.connection.retire()

    def _end_attempt(self, attempt: asyncio.Task[None]) -> None:
        self.attempt = None
        if not attempt.cancelled():
            self._on_change()

    async def _reach(self) -> None:
        if self.connection is not None and self.connection.takes_calls:
            await self._ping_or_replace(self.connection)
            return
        try:
            self.connection = await self.dialer.dial(self._greet)
        except Exception as error:  # for the calls that still wait, if any do
            self.failure, self.failure_asked_at = error, self.asked_at
            self._retry_at = asyncio.get_running_loop().time() + self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
        else:
            self.failure, self._pause = None, RETRY_PAUSE

    async def _ping_or_replace(self, connection: Connection) -> None:
        """A silent server may be busy, or gone for good. So it races with any successor."""
        racers = [spawn(connection.ping())]
        try:
            answered, _ = await asyncio.wait(racers, timeout=SUSPECT_AFTER + connection.silence)
            if not answered:
                racers.append(spawn(self._replace(connection)))
                await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for racer in racers:
                racer.cancel()
            await asyncio.gather(*racers, return_exceptions=True)

    async def _replace(self, silent: Connection) -> None:
        while self.connection is silent:
            with contextlib.suppress(OSError, aioucx.Error):
                self.connection = await self.dialer.dial(self._greet)
                silent.retire()
                return
            await asyncio.sleep(RETRY_PAUSE)
