"""Runs an engine on an event loop: its socket's reader, its one timer, and its ICMP errors."""

import asyncio
import errno
import math
import os
from time import monotonic

from aioucx.engine.engine import Engine
from aioucx.net.linux import QueuedError
from aioucx.net.udp import UdpSocket
from aioucx.transport.leases import charge
from aioucx.transport.outflow import ACK_INTERVAL

READ_TIME = 0.0005  # seconds of reading in one loop turn
TIMER_RESOLUTION = 0.001  # seconds; uvloop runs a shorter timer at once
ERROR_TURNS = 64  # loop turns for which an error waits behind the data that came before it
_UNREACHABLE = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)


class Reactor:
    """What happens without any caller."""

    def __init__(self, loop: asyncio.AbstractEventLoop, socket: UdpSocket, engine: Engine) -> None:
        self.stopped = False
        self.reading = False  # if so, a transmit is sure to follow
        # Reading this much before answering saves ACKs, without letting a sender's lease run dry.
        self.batch_size = min(engine.context.socket_pool.size // 8, ACK_INTERVAL)
        self._loop = loop
        self._socket = socket
        self._fileno = socket.fileno()
        self._engine = engine
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._errors: list[QueuedError] = []
        self._errors_due = False
        socket.on_error = self.handle_socket_error
        loop.add_reader(self._fileno, self.read)

    def stop(self, *, forked: bool = False) -> None:
        self.stopped = True
        # A forked child shares its parent's epoll set, and must leave that alone.
        if not forked and not self._loop.is_closed():
            self._loop.remove_reader(self._fileno)
            if self._timer is not None:
                self._timer.cancel()
        self._socket.close()

    def read(self) -> bool:
        """Read for one loop turn, and say whether that emptied the socket."""
        engine, socket, batch = self._engine, self._socket, 0
        now = monotonic()
        until = now + READ_TIME
        self.reading = True
        try:
            while now < until and not self.stopped:
                try:
                    size, address = socket.read_into(engine.buffer)
                except BlockingIOError:
                    return True
                except OSError:
                    self.handle_socket_error()
                else:
                    engine.handle_read(size, address, socket.source, now)
                    batch += charge(size)
                now = monotonic()
                if batch >= self.batch_size:
                    batch = 0
                    engine.transmit(now)
            return False
        finally:
            self.reading = False
            engine.transmit(monotonic())

    def set_deadline(self, at: float) -> None:
        if at < self._timer_at and not self.stopped:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = at
            delay = at - monotonic()
            delay = max(delay, TIMER_RESOLUTION) if delay > 0 else 0
            self._timer = self._loop.call_later(delay, self._handle_timer)

    def handle_socket_error(self) -> None:
        if not self._errors_due and not self.stopped:
            self._errors_due = True
            self._loop.call_soon(self._handle_errors, ERROR_TURNS)

    def _handle_timer(self) -> None:
        self._timer, self._timer_at = None, -math.inf  # so that it is set once, afterwards
        self.read()  # what waits in the socket may be the very answer that is overdue
        self._engine.handle_timers(monotonic())
        self._timer_at = math.inf
        self.set_deadline(self._engine.context.timers.deadline)

    def _handle_errors(self, turns_left: int) -> None:
        self._errors_due = False
        if self.stopped:
            return
        self._errors += self._socket.read_errors()
        # uvloop drops a reader whose socket has reported an error.
        self._loop.remove_reader(self._fileno)
        self._loop.add_reader(self._fileno, self.read)
        if not self.read() and turns_left:
            self._errors_due = True
            self._loop.call_soon(self._handle_errors, turns_left - 1)
            return
        errors, self._errors = self._errors, []
        for error in errors:
            if error.errno == errno.EMSGSIZE:
                self._engine.handle_too_big(error.quote, error.address, error.mtu, monotonic())
            elif error.errno in _UNREACHABLE:
                dead = error.errno == errno.ECONNREFUSED
                cause = os.strerror(error.errno).lower() + (", its port is closed" if dead else "")
                self._engine.handle_unreachable(error.quote, error.address, cause, dead)
