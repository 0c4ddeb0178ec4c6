"""All that an engine needs done for it: reads, the network's errors, timers and transmits."""

import errno
from collections.abc import Callable

from aioucx.engine import Engine
from aioucx.net.io import DatagramIO
from aioucx.net.linux import QueuedError
from aioucx.net.udp import UdpSocket

READ_TIME = 0.0005  # seconds of reading, after which others get a chance at the engine
READ_COST = 2048  # what a read takes of time and socket buffer, in bytes beyond its size
CLOCK_INTERVAL = 32 * 1024  # bytes read, with their `READ_COST`, between looks at the clock
ERROR_ROUNDS = 64  # rounds of reading for which an error waits behind the data before it
ALL = -1  # as a limit on reads
_UNREACHABLE = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)


class Pump:
    """Its methods are commands, but for `note_error`.

    Attributes:
        answer_due: Whether, after the last read, a peer waits for the next `transmit`.
        error_rounds: Not 0 while the socket's errors are yet to be handled.
    """

    __slots__ = (
        "_clock",
        "_engine",
        "_errors",
        "_io",
        "_reader",
        "_socket",
        "answer_due",
        "error_rounds",
    )

    def __init__(
        self, engine: Engine, socket: UdpSocket, reader: DatagramIO, clock: Callable[[], float]
    ) -> None:
        self.answer_due = False
        self.error_rounds = 0
        self._engine = engine
        self._socket = socket
        self._io = socket.io
        self._reader = reader
        self._clock = clock
        self._errors: list[QueuedError] = []
        reader.on_error = self.note_error

    @property
    def has_work(self) -> bool:
        """Whether a round is due, though the socket may be empty and no timer has run out."""
        return bool(self._engine.dirty or self._reader.buffered or self.error_rounds)

    def note_error(self) -> None:
        self.error_rounds = self.error_rounds or ERROR_ROUNDS

    def run_round(self) -> bool:
        """Do a bounded part of all that is due. Say whether the socket had an error."""
        engine = self._engine
        self.read(self._clock(), ALL)
        had_error = self.error_rounds > 0
        if had_error:
            self.handle_errors()
        now = self._clock()
        if now >= engine.deadline:
            engine.handle_timers(now)
        if engine.dirty:
            self.transmit(now)
        return had_error

    def read(self, now: float, most: int) -> int:
        """Read for a bounded time, and return how many reads there were."""
        reader, until, reads, cost, clocked = self._reader, now + READ_TIME, 0, 0, 0
        while reader.read():
            self.answer_due = self._engine.handle_read(
                reader.buffer, reader.size, reader.sender, reader.source, now
            )
            reads += 1
            if reader.drained or reads == most:
                break
            cost += reader.size + READ_COST
            if cost - clocked >= CLOCK_INTERVAL:
                now = self._clock()
                if now > until:
                    break
                if cost >= self._engine.batch_size:
                    cost = 0
                    self.transmit(now)
                clocked = cost
        return reads

    def transmit(self, now: float) -> None:
        self._io.cork()
        try:
            self._engine.transmit(now)
        finally:
            self._io.uncork()

    def handle_errors(self) -> None:
        """After a read: tell the engine what the network has said, unless older data is unread."""
        self._errors += self._socket.read_errors()
        self.error_rounds = 0 if self._reader.drained else max(self.error_rounds - 1, 0)
        if self.error_rounds:
            return
        engine, errors, now = self._engine, self._errors, self._clock()
        self._errors = []
        for error in errors:
            handle_error(engine, error, now)


def handle_error(engine: Engine, error: QueuedError, now: float) -> None:
    if error.errno == errno.EMSGSIZE:
        engine.handle_too_big(error.quote, error.address, error.mtu, now)
    elif error.errno == errno.EADDRNOTAVAIL:
        engine.handle_lost_source(error.quote, error.address)
    elif error.prohibited or error.errno in _UNREACHABLE:
        engine.handle_unreachable(error.quote, error.address, error.errno, error.cause, now)
