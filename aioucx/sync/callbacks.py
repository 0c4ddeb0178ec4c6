"""The thread for the program's code: screens, log handlers and futures' callbacks."""

import queue
import threading
from collections.abc import Callable

from aioucx.engine import GRACE
from aioucx.runtime.interrupts import call_interruptibly
from aioucx.runtime.process import start_thread

LINGER = 1.0  # seconds for which the thread waits for more


class Callbacks:
    """Runs calls in order, on a thread that exists only while there are some.

    `submit` never waits for that thread, where a finaliser may be waiting for the worker's lock.
    """

    def __init__(self, log: Callable[..., None]) -> None:
        self.name = "aioucx callbacks"
        self._log = log
        self._calls = queue.SimpleQueue[Callable[[], object]]()
        self._running = threading.Lock()  # held for whoever takes the calls
        self._thread: threading.Thread | None = None
        self._linger = LINGER

    def submit(self, call: Callable[[], object]) -> None:
        """If no thread is to be had, the next `submit` or `join` runs it."""
        self._calls.put(call)
        if self._running.acquire(blocking=False):
            thread = threading.Thread(target=self._run, name=self.name, daemon=True)
            if start_thread(thread):
                self._thread = thread
            else:
                self._running.release()

    def close(self) -> None:
        """Few calls will follow, if any."""
        self._linger = 0
        self._calls.put(lambda: None)  # which ends the thread's wait

    def join(self) -> None:
        """Call this after `close`."""
        if self._thread not in (None, threading.current_thread()):
            call_interruptibly(self._thread.join, GRACE)
        if self._running.acquire(blocking=False):
            self._run()

    def _run(self) -> None:
        while (call := self._next()) is not None:
            try:
                call()
            except BaseException as error:  # such as `sys.exit`, which a future lets through
                self._log("error", "a callback failed", exc_info=error)
            del call  # or it would keep a dropped worker alive

    def _next(self) -> Callable[[], object] | None:
        while True:
            try:
                return self._calls.get(timeout=self._linger)
            except queue.Empty:
                self._running.release()
            if self._calls.empty() or not self._running.acquire(blocking=False):
                return None
