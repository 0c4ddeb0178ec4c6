"""The thread that drives a worker's engine while the program does not."""

import threading
from collections.abc import Callable

from aioucx.runtime.process import start_thread
from aioucx.runtime.waker import Waker

STEP_IN_TIME = 0.005  # seconds for which an engine may go undriven
JOIN_TIME = 1.0  # seconds; as the interpreter exits, a thread may never run again

Rest = tuple[float, bool]
"""For how many seconds to sleep, and whether a datagram ends that."""


class Standby:
    """Calls `stand_in`, and rests as that says, until it returns `None`.

    Attributes:
        ident: The thread's, while it runs.
        saw_datagram: Whether one ended the last rest.
    """

    def __init__(self, name: str, fileno: int, stand_in: Callable[[], Rest | None]) -> None:
        self.ident = 0
        self.saw_datagram = False
        self._waker = Waker(fileno)
        self.wake = self._waker.wake
        self._thread = threading.Thread(
            target=self._run, args=[stand_in], name=f"aioucx {name}", daemon=True
        )

    @property
    def is_caller(self) -> bool:
        return threading.get_ident() == self.ident

    def start(self) -> bool:
        """Say whether a thread was to be had."""
        if not (started := start_thread(self._thread)):
            self.close()
        return started

    def join(self) -> None:
        """Wait for the thread, once `stand_in` has nothing more to do."""
        if self._thread.is_alive() and not self.is_caller:
            self.wake()
            self._thread.join(JOIN_TIME)

    def close(self) -> None:
        self._waker.close()

    def _run(self, stand_in: Callable[[], Rest | None]) -> None:
        self.ident = threading.get_ident()
        try:
            while (rest := stand_in()) is not None:
                self.saw_datagram = self._waker.sleep(*rest)
        finally:
            self.ident = 0  # a later thread may get the same number
            self.close()
