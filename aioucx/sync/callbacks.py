"""The thread for users' code: screens, log handlers and futures' callbacks."""

import threading
from collections import deque
from collections.abc import Callable

LINGER = 1.0  # seconds for which the thread waits for more


class Callbacks:
    """Runs calls in order, on a thread that exists only while there are some. None may raise."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._linger = LINGER

    def submit(self, call: Callable[[], object]) -> None:
        with self._changed:
            self._calls.append(call)
            self._changed.notify()
            if self._thread is None:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # no thread is to be had: the next `submit` or `join` runs it
                    return
                self._thread = thread

    def close(self) -> None:
        """Few calls will follow, if any."""
        with self._changed:
            self._linger = 0
            self._changed.notify()

    def join(self, timeout: float) -> None:
        if (thread := self._thread) is None:
            self._run()
        elif thread is not threading.current_thread():
            thread.join(timeout)

    def _run(self) -> None:
        while (call := self._next()) is not None:
            call()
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
