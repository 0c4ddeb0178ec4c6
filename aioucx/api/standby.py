"""The thread of `progress="thread"`, which borrows a worker's engine while the loop is away.

The loop takes no lock for its commands. It marks the guard `busy` and then looks at `lent`; the
thread marks it `lent` and then looks at `busy`. So at least one sees the other's mark. The thread
then backs off, or the loop waits for the end of the thread's turn and takes the engine back.
"""

import math
import threading
from collections import deque
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from aioucx.engine import Event, Operation
from aioucx.progress import LONGEST_PAUSE, PATIENCE, Bell, Pump

if TYPE_CHECKING:
    from aioucx.api.host import Host

JOIN_TIME = 1.0  # seconds; as the interpreter exits, a thread may never run again


class Standby:
    """Stands between an engine and its host, and keeps for the loop what only the loop may do."""

    def __init__(self, host: "Host") -> None:
        self._host = host
        self._bell = Bell(host.socket.fileno())
        self._lock = threading.RLock()  # held for each turn of the thread
        self._thread = threading.Thread(target=self._run, name=f"aioucx {host.name}", daemon=True)
        self._ident = 0
        self._borrowed = False
        self._events: deque[Event] = deque()  # of this turn
        self._kept: list[Event] = []  # for the loop
        self._requests: dict[int, Event] = {}  # likewise: the latest of each client, by its id
        self._admitted = 0  # clients that the loop has not heard of
        self._called = False  # the loop has been asked to catch up, and has not yet
        self._recalled_at = 0.0
        self._failure: str | None = None

    @property
    def is_caller(self) -> bool:
        return threading.get_ident() == self._ident

    def start(self) -> None:
        host = self._host
        self._pump = Pump(host.engine, host.socket, host.socket.add_reader())
        host.guard.recall = self._recall
        host.scheduler.waiter = self
        host.io.on_error = self._handle_socket_error
        self._thread.start()

    def stop(self) -> None:
        """End the thread, once the host counts as stopped. A forked child has none."""
        if not (self._host.forked or self.is_caller) and self._thread.is_alive():
            self._bell.ring()
            self._thread.join(JOIN_TIME)
        self._bell.close()

    # What the engine asks for, on either thread. This one sees to timers and transmits itself.

    def set_deadline(self, at: float) -> None:
        if threading.get_ident() != self._ident:
            self._host.set_deadline(at)

    def request_transmit(self) -> None:
        if threading.get_ident() != self._ident:
            self._host.request_transmit()

    def wake(self, operation: Operation) -> None:
        if threading.get_ident() != self._ident:
            self._host.scheduler.wake(operation)
        else:
            self._events.append((partial(self._host.scheduler.wake, operation), True))

    def has_left(self, operation: Operation) -> bool:
        return self._host.scheduler.has_left(operation)

    def _handle_socket_error(self) -> None:
        if self.is_caller:
            self._pump.note_error()
        else:
            self._host.handle_socket_error()

    # On the loop.

    def _recall(self) -> str | None:
        host = self._host
        with self._lock:
            if self._borrowed:
                self._borrowed = host.guard.lent = False
                self._recalled_at, self._admitted = monotonic(), 0
                host.engine.take_back([*self._kept, *self._requests.values()])
                self._kept.clear()
                self._requests.clear()
                self._bell.ring()
                host.set_deadline(host.engine.deadline)
                if host.engine.dirty:
                    host.request_transmit()
        return self._failure

    def _catch_up(self) -> None:
        self._called = False
        self._host.engine.serve_postponed()

    # On the thread.

    @property
    def _is_needed(self) -> bool:
        return not (self._host.stopped or self._host.loop.is_closed() or self._failure)

    def _run(self) -> None:
        self._ident = threading.get_ident()
        pause = PATIENCE
        while self._is_needed:
            now = monotonic()
            quiet = now - max(self._host.scheduler.woke_at, self._recalled_at)
            if quiet >= PATIENCE and self._borrow():
                self._stand_in()
                if monotonic() - now >= PATIENCE:
                    pause = PATIENCE
            if self._is_needed:
                self._bell.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        self._ident = 0  # a later thread may get the same number

    def _borrow(self) -> bool:
        guard = self._host.guard
        with self._lock:
            guard.lent = True
            if guard.busy:
                guard.lent = False
                return False
            self._borrowed = True
            self._host.engine.lend(self._events)
            return True

    def _stand_in(self) -> None:
        """Drive the engine until the loop takes it back."""
        host, bell = self._host, self._bell
        last_seen = None
        while self._borrowed and self._is_needed:
            if host.guard.busy:  # the loop waits for the lock
                bell.sleep(PATIENCE)
            elif not self._turn():
                bell.sleep(math.inf)
            elif not (self._pump.has_work or self._failure):
                deadline = host.engine.deadline
                due = bell.sleep(deadline - monotonic(), True) or monotonic() >= deadline
                # A loop that is merely idle wakes for this too, and is the faster way to a task.
                if due and self._borrowed and last_seen != host.scheduler.woke_at:
                    last_seen = host.scheduler.woke_at
                    bell.sleep(PATIENCE)

    def _turn(self) -> bool:
        """Say whether the engine could go on without the program."""
        host = self._host
        with self._lock:
            if not self._borrowed or host.engine.needs_program:
                return False
            try:
                if self._pump.turn():  # uvloop may have dropped its reader for that error
                    self._events.append((host.handle_socket_error, False))
                self._sort_events()
            except BaseException as error:
                self._failure = repr(error)
            news = self._kept or self._requests or self._failure or host.engine.has_postponed
            if news and not self._called:
                self._called = True
                host.tidy_later(self._catch_up)
        return True

    def _sort_events(self) -> None:
        """Let in the clients whom no code of the program has to judge, and keep the rest."""
        host, trace = self._host, self._host.trace
        while self._events:
            call, _ = event = self._events.popleft()
            if trace is not None and call == trace.flush:
                trace.write()
                if trace.unlogged_stop is not None:
                    self._kept.append(event)
            elif not isinstance(call, partial) or call.func != host.handle_request:
                self._kept.append(event)
            elif host.admit_unasked(call.args[0], self._admitted):
                self._admitted += 1
            else:
                self._requests[call.args[0].peer.connection_id] = event
