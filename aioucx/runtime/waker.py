"""A sleep that another thread, or a datagram, can end."""

import contextlib
import math
import select
import socket

from aioucx.runtime import interrupts

LONGEST_SLEEP = 1.0  # seconds


class Waker:
    """One thread sleeps on it at a time. A `wake` that comes before a sleep ends that sleep."""

    def __init__(self, socket_fileno: int) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._fileno = self._reader.fileno()
        self._socket_fileno = socket_fileno

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # it is closed, or full
            self._writer.send(b"\0")

    @interrupts.interruptible
    def sleep(self, seconds: float, watch_socket: bool = False) -> bool:
        """Say whether the socket ended the sleep, which may also end early for no reason."""
        if interrupts.pending:
            interrupts.deliver()
        poller = select.poll()  # a new one, as a signal handler may sleep in the midst of a sleep
        poller.register(self._fileno, select.POLLIN)
        if watch_socket:
            poller.register(self._socket_fileno, select.POLLIN)
        readable = False
        for fileno, _ in poller.poll(math.ceil(1000 * min(max(seconds, 0), LONGEST_SLEEP))):
            if fileno != self._fileno:
                readable = True
            else:
                with contextlib.suppress(OSError):
                    self._reader.recv(4096)
        return readable

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
