"""Blocking calls that need not wait. A caller who makes only these drives the engine too."""

import time
from typing import TYPE_CHECKING, Any

from aioucx.engine import ALL_BITS, HELD_UP, NOT_SENT, TAG_CHANNEL, Buffer, Connection, Whole
from aioucx.runtime import interrupts
from aioucx.runtime.driver import BURST_GAP, BUSY_TIME

if TYPE_CHECKING:
    from aioucx.sync.driver import BlockingDriver

LONE_SENDS = 16  # of a burst leave one by one, as the end of a packed one waits for the standby


class Inline:
    """Its `try_` methods do nothing where a call has to take the long way, if only to be refused.

    Attributes:
        driven_at: When a caller last attended to the socket.
    """

    __slots__ = ("_burst", "_burst_ends", "_driver", "_engine", "_guard", "driven_at")

    def __init__(self, driver: "BlockingDriver") -> None:
        self.driven_at = 0.0
        self._driver = driver
        self._engine = driver.engine
        self._guard = driver.guard
        self._burst = 0  # sends that followed each other closely
        self._burst_ends = 0.0

    def try_send(self, connection: Connection, tag: Any, data: Any) -> bool:
        is_plain = type(data) is bytes or type(data) is bytearray
        if is_plain and type(tag) is int and 0 <= tag <= ALL_BITS and self._may_begin():
            return self.send(connection, tag, data, True) != NOT_SENT
        return False

    def send(self, connection: Connection, tag: int, data: Buffer, awaited: bool) -> int:
        """The driver's `send_inline`."""
        driver, guard = self._driver, self._guard
        if awaited and driver.delivers_at_once:
            return NOT_SENT
        with driver.lock:
            now = time.monotonic()
            self._burst = self._burst + 1 if now < self._burst_ends else 0
            self._burst_ends = now + BURST_GAP
            guard.enter()
            try:
                outcome = connection.try_send(tag, data, self._burst >= LONE_SENDS, now)
            except BaseException as error:
                guard.fail(repr(error))
                raise
            guard.leave()
            if outcome == HELD_UP or now > self.driven_at + BUSY_TIME:
                self._run_round(now)
        return outcome

    def try_recv(self, connection: Connection, tag: Any, limit: int) -> Whole | None:
        if not (connection.unread and (tag is None or type(tag) is int) and self._may_begin()):
            return None
        guard = self._guard
        with self._driver.lock:
            self.keep_up()
            guard.enter()
            try:
                found = connection.try_recv(TAG_CHANNEL, tag, limit)
            except BaseException as error:
                guard.fail(repr(error))
                raise
            guard.leave()
            if self._engine.dirty:
                self._driver.transmit()
        return found

    def keep_up(self) -> None:
        """With the lock: run a round if one is due."""
        now = time.monotonic()
        if now > self.driven_at + BUSY_TIME:
            self._run_round(now)

    def note_waiting(self, now: float) -> None:
        self.driven_at, self._burst_ends = now, 0.0

    def _may_begin(self) -> bool:
        return not (interrupts.pending or self._guard.busy or self._driver.lock._is_owned())

    def _run_round(self, now: float) -> None:
        if not self._driver.stopped:
            self.driven_at = now
            self._guard.run(self._driver.pump.run_round)
            self._burst_ends = time.monotonic() + BURST_GAP
