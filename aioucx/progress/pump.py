"""All that an engine needs done for it: reads, the network's errors, timers and transmits."""

import errno
from time import monotonic

from aioucx.engine import Engine
from aioucx.net.io import DatagramIO
from aioucx.net.linux import QueuedError
from aioucx.net.udp import UdpSocket

PATIENCE = 0.005  # seconds for which an engine may go undriven before a standby thread steps in
# Each look of a standby thread takes the GIL from a driver that is busy, so looks that find one
# grow rarer, up to this many seconds apart.
LONGEST_PAUSE = 0.02
TURN_TIME = 0.0005  # seconds of reading, after which others get a chance at the engine
READ_COST = 2048  # what a read takes of time and socket buffer, in bytes beyond its size
ERROR_TURNS = 64  # turns for which an error waits behind the data that came before it
_UNREACHABLE = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)


class Pump:
    """Its `turn` and `transmit` are commands, so only one thread may be in them."""

    def __init__(self, engine: Engine, socket: UdpSocket, reader: DatagramIO) -> None:
        self._engine = engine
        self._socket = socket
        self._reader = reader
        self._errors: list[QueuedError] = []
        self._error_turns = 0  # that are left, while errors are due
        reader.on_error = self.note_error

    @property
    def has_work(self) -> bool:
        """Whether a turn is due, though the socket may be empty and no timer has run out."""
        return bool(self._engine.dirty or self._reader.buffered or self._error_turns)

    def note_error(self) -> None:
        self._error_turns = self._error_turns or ERROR_TURNS

    def turn(self) -> bool:
        """Do a bounded part of what is due. Say whether the socket had an error."""
        engine, reader, now = self._engine, self._reader, monotonic()
        until, cost = now + TURN_TIME, 0
        while reader.read():
            engine.handle_read(reader.buffer, reader.size, reader.sender, reader.source, now)
            if reader.drained or (now := monotonic()) > until:
                break
            cost += reader.size + READ_COST
            if cost >= engine.batch_size:
                cost = 0
                self.transmit(now)
        had_error = self._error_turns > 0
        if had_error:
            self._handle_errors()
        if (now := monotonic()) >= engine.deadline:
            engine.handle_timers(now)
        if engine.dirty:
            self.transmit(now)
        return had_error

    def transmit(self, now: float) -> None:
        io = self._socket.io
        io.cork()
        try:
            self._engine.transmit(now)
        finally:
            io.uncork()

    def _handle_errors(self) -> None:
        self._errors += self._socket.read_errors()
        self._error_turns = 0 if self._reader.drained else self._error_turns - 1
        if not self._error_turns:
            errors, self._errors = self._errors, []
            report_errors(self._engine, errors)


def report_errors(engine: Engine, errors: list[QueuedError]) -> None:
    """A command: tell the engine what the network has said of its datagrams."""
    now = monotonic()
    for error in errors:
        if error.errno == errno.EMSGSIZE:
            engine.handle_too_big(error.quote, error.address, error.mtu, now)
        elif error.errno == errno.EADDRNOTAVAIL:
            engine.handle_lost_source(error.quote, error.address)
        elif error.prohibited or error.errno in _UNREACHABLE:
            engine.handle_unreachable(error.quote, error.address, error.errno, error.cause, now)
