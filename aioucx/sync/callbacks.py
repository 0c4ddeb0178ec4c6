"""The thread for the program's code: screens, log handlers and futures' callbacks."""

import threading
from collections import deque
from collections.abc import Callable

from aioucx.engine import GRACE
from aioucx.runtime.interrupts import call_interruptibly
from aioucx.runtime.process import start_thread

LINGER = 1.0  # seconds for which the thread waits for more


class Callbacks:
    """Runs calls in order, on a thread that exists only while there are some."""

    def __init__(self, log: Callable[..., None]) -> None:
        self.name = "aioucx callbacks"
        self._log = log
        self._calls: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._linger = LINGER

    def submit(self, call: Callable[[], object]) -> None:
        """If no thread is to be had, the next `submit` or `join` runs it."""
        with self._changed:
            self._calls.append(call)
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
                if not start_thread(self._thread):
                    self._thread = None

    def close(self) -> None:
        """Few calls will follow, if any."""
        with self._changed:
            self._linger = 0
            self._changed.notify()

    def join(self) -> None:
        if (thread := self._thread) is None:
            self._run()
        elif thread is not threading.current_thread():
            call_interruptibly(thread.join, GRACE)

    def _run(self) -> None:
        while (call := self._next()) is not None:
            try:
                call()
            except BaseException as error:  # such as `sys.exit`, which a future lets through
                self._log("error", "a callback failed", exc_info=error)
            del call  # or it would keep a dropped worker alive

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            if not self._calls:
                self._changed.wait(self._linger)
            if self._calls:
                return self._calls.popleft()
            if self._thread is threading.current_thread():
                self._thread = None
            return None
