"""Who drives an engine that has no event loop: a caller that waits, or else a standby thread.

Of several callers that wait, one *leads*: it watches the socket for all of them. The others sleep
until their operation is done, or it is their turn to lead.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import get_ident
from time import monotonic

from aioucx.config import Config
from aioucx.engine import Engine, Operation
from aioucx.errors import ForkedError
from aioucx.net.udp import UdpSocket
from aioucx.progress import PATIENCE, Bell, Pump
from aioucx.progress.bell import LONGEST_SLEEP
from aioucx.sync.polling import Polling

TURN_INTERVAL = 0.001  # seconds between turns, while calls come that need not wait
BURST_GAP = 0.0001  # seconds between two sends, up to which they belong to one burst
ABSENCE = 2 * LONGEST_SLEEP  # seconds after which a leader must be held up in a signal handler
LONE_SENDS = 16  # of a burst leave one by one, as the end of a packed one waits for the standby


class Driver:
    """Hold `lock` to give the engine a command, or to call any method but `wait` and `later`."""

    def __init__(self, socket: UdpSocket, config: Config, name: str) -> None:
        self.lock: AbstractContextManager[object] = threading.RLock()
        self.stopped = False
        self._socket = socket
        self._io = socket.io
        self._leader = 0  # its thread's ident
        self._leader_sleeps = False
        self._followers: dict[Operation, threading.Lock] = {}
        self._driven_at = 0.0  # by a caller
        self._burst = 0  # sends that followed each other closely
        self._burst_ends = 0.0
        self._polling = Polling(config)
        self._chores: deque[Callable[[], object]] = deque()
        self._standby = threading.Thread(target=self._stand_by, name=name, daemon=True)
        self._standby_rests = False  # it will not look again within `PATIENCE`
        self._leader_bell = Bell(socket.fileno())
        self._standby_bell = Bell(socket.fileno())

    @property
    def is_held(self) -> bool:
        """Whether the calling thread has the lock."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]  # as `Condition` asks

    def start(self, engine: Engine) -> None:
        self._engine, self._guard = engine, engine.guard
        self._pump = Pump(engine, self._socket, self._io)
        self._standby.start()

    def stop(self) -> None:
        self.stopped = True
        self._socket.close()
        self._standby_bell.ring()
        self._leader_bell.ring()
        while self._followers:
            self._followers.popitem()[1].release()

    def join(self, timeout: float) -> None:
        if self._standby is not threading.current_thread():
            self._standby.join(timeout)

    def handle_fork(self) -> None:
        """In the child, where a thread that is gone may hold the lock for ever."""
        self.lock, self.stopped = _Refusal(), True
        self._socket.close()
        self._close_bells()

    def later(self, chore: Callable[[], object]) -> None:
        """Have the standby call this with the lock. That is safe to ask for in a finaliser."""
        if not self.stopped:
            self._chores.append(chore)
            self._standby_bell.ring()

    # For calls that need not wait.

    def packs(self, now: float) -> bool:
        """Whether what is sent now should wait for company, as more will follow."""
        self._burst = self._burst + 1 if now < self._burst_ends else 0
        self._burst_ends = now + BURST_GAP
        return self._burst >= LONE_SENDS

    def keep_up(self, now: float, at_once: bool = False) -> None:
        """Take a turn if one is due, so that a caller who never waits is a driver too."""
        if (at_once or now > self._driven_at + TURN_INTERVAL) and not self.stopped:
            self._driven_at = now
            self._guard.run(self._pump.turn)
            self._burst_ends = monotonic() + BURST_GAP

    def transmit(self) -> None:
        if self._engine.dirty and not self.stopped:
            self._guard.run(self._pump.transmit, monotonic())

    # What the engine asks for.

    def set_deadline(self, at: float) -> None:
        self.request_transmit()

    def request_transmit(self) -> None:
        if self._leader_sleeps:
            self._leader_sleeps = False
            self._leader_bell.ring()
        elif self._standby_rests:
            self._rouse_standby()

    def wake(self, operation: Operation) -> None:
        if (gate := self._followers.pop(operation, None)) is not None:
            gate.release()
        elif self._leader_sleeps:
            self.request_transmit()

    def has_left(self, operation: Operation) -> bool:
        return False

    # Waiting.

    def wait(self, operation: Operation, deadline: float) -> bool:
        """Say whether an operation is done in time. Even with no time left, look at the socket."""
        me, looked = get_ident(), False
        nested = self._leader == me  # in a signal handler, which broke into this very function
        try:
            while True:
                gate = None
                with self.lock:
                    if self._guard.failure is not None:
                        operation.done, operation.needs_copy = True, False
                        operation.error = self._guard.failure
                    if operation.done:
                        return True
                    now = monotonic()
                    if looked and now >= deadline:
                        return False
                    looked, operation.waiter = True, self
                    if self._leader and self._leader != me:
                        gate = self._followers[operation] = threading.Lock()
                        gate.acquire()
                    else:
                        self._leader, self._leader_sleeps = me, False
                        if self._lead(operation, now, deadline):
                            continue
                        self._leader_sleeps = True
                        wake_at = min(deadline, self._engine.deadline)
                if gate is None:
                    self._leader_bell.sleep(wake_at - monotonic(), True)
                else:
                    gate.acquire(timeout=min(max(deadline - now, 0), LONGEST_SLEEP))
        finally:
            with self.lock:
                operation.waiter = None
                self._followers.pop(operation, None)
                if nested:
                    self._leader_bell.ring()
                elif self._leader == me or not self._leader:
                    self._step_down()

    def _lead(self, operation: Operation, now: float, deadline: float) -> bool:
        """Do what is due, polling for it if that pays. Say whether there was anything."""
        if self.stopped:
            return False
        engine, io, pump, run = self._engine, self._io, self._pump, self._guard.run
        self._driven_at, self._burst_ends = now, 0.0
        if now >= deadline or pump.has_work or now >= engine.deadline:
            run(pump.turn)
            return True
        if not io.read():
            if self._followers or not self._polling.poll(io, now, deadline):
                return pump.has_work
            now = monotonic()
        answer_due = run(engine.handle_read, io.buffer, io.size, io.sender, io.source, now)
        if (answer_due or io.buffered or not operation.done) and not self.stopped:
            run(pump.turn)
        return True

    def _step_down(self) -> None:
        self._leader, self._leader_sleeps = 0, False
        if self._followers:
            self._followers.pop(next(iter(self._followers))).release()
        if self._standby_rests:
            self._rouse_standby()

    # The standby.

    def _rouse_standby(self) -> None:
        self._standby_rests = False
        self._standby_bell.ring()

    def _stand_by(self) -> None:
        try:
            while not self.stopped:
                with self.lock:
                    seconds, watch_socket = self._stand_in()
                if not self.stopped:
                    self._standby_bell.sleep(seconds, watch_socket)
        finally:
            with self.lock:
                self._close_bells()

    def _stand_in(self) -> tuple[float, bool]:
        """Take a turn if nobody else does. Say how long to sleep, and whether on the socket."""
        self._standby_rests = False
        try:
            self._guard.admit()  # with the lock free, any mark of a command is stale
            while self._chores:
                self._chores.popleft()()
            quiet = monotonic() - self._driven_at
            if quiet < PATIENCE or self.stopped:
                return PATIENCE - quiet, False
            if self._leader and quiet < ABSENCE:
                self._standby_rests = True
                return math.inf, False
            self._guard.run(self._pump.turn)
        except Exception:
            if self._guard.failure is None:  # else it is logged, and every call raises it
                raise
        self._standby_rests = True
        return 0 if self._pump.has_work else self._engine.deadline - monotonic(), True

    def _close_bells(self) -> None:
        self._leader_bell.close()
        self._standby_bell.close()


class _Refusal(AbstractContextManager[object]):
    def __enter__(self) -> None:
        raise ForkedError("a forked child cannot use its parent's worker or endpoints")

    def __exit__(self, *_: object) -> None:
        pass

    def _is_owned(self) -> bool:
        return False
