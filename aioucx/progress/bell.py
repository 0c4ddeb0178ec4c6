"""A sleep that another thread, or a datagram, can end."""

import contextlib
import math
import select
import socket

LONGEST_SLEEP = 1.0  # seconds


class Bell:
    """One thread sleeps on it at a time. A ring that comes before a sleep ends that sleep."""

    def __init__(self, fileno: int) -> None:
        self._ear, self._clapper = socket.socketpair()
        self._ear.setblocking(False)
        self._clapper.setblocking(False)
        self._fileno = self._ear.fileno()
        self._socket_fileno = fileno

    def ring(self) -> None:
        with contextlib.suppress(OSError):  # it is closed, or full of rings
            self._clapper.send(b"\0")

    def sleep(self, seconds: float, watch_socket: bool = False) -> bool:
        """Say whether the socket ended the sleep, which may also end early for no reason."""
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
                    self._ear.recv(4096)
        return readable

    def close(self) -> None:
        self._ear.close()
        self._clapper.close()
