"""Connecting, to the first that answers of a name's several addresses."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING

from aioucx.api.dialing import FIRST_PAUSE, HEAD_START, LONGEST_PAUSE, joined, route_to, unreachable
from aioucx.credentials import Credentials
from aioucx.engine import Dial
from aioucx.errors import ConnectError
from aioucx.net.names import Candidate
from aioucx.sync.endpoint import Endpoint

if TYPE_CHECKING:
    from aioucx.sync.worker import Worker

LOOK_TIME = 0.01  # seconds of waiting for one attempt, while another may be the first to succeed

Attempt = tuple[Candidate, "Worker", Dial]


def connect(
    worker_for: Callable[[Candidate], "Worker"],
    candidates: Sequence[Candidate],
    worker_id: bytes,
    credentials: Credentials | None,
    patience: float,
    deadline: float,
) -> Endpoint:
    """Connect. While nobody listens, keep trying for `patience` seconds."""
    called_at, pause = monotonic(), FIRST_PAUSE
    earlier: list[Exception] = []
    while True:
        race = Race(worker_for, worker_id, credentials, called_at)
        if (endpoint := race.run(candidates, deadline)) is not None:
            return endpoint
        left = called_at + patience - monotonic()
        if earlier and left <= FIRST_PAUSE:
            raise joined(earlier, patience)  # ICMP is rationed, so the last try may meet silence
        if race.answered or not (patience and race.nobody_listens):
            raise joined(race.errors, None)
        if left <= FIRST_PAUSE:
            raise joined(race.errors, patience)
        earlier = race.errors
        time.sleep(max(min(pause, left - FIRST_PAUSE, deadline - monotonic()), 0))
        if monotonic() >= deadline:
            raise TimeoutError("timed out")
        pause = min(2 * pause, LONGEST_PAUSE)


class Race:
    """Where ICMP is hidden a wrong address only times out, so the next does not wait for it."""

    def __init__(
        self,
        worker_for: Callable[[Candidate], "Worker"],
        worker_id: bytes,
        credentials: Credentials | None,
        called_at: float,
    ) -> None:
        self.errors: list[Exception] = []
        self.nobody_listens = self.answered = False
        self._worker_for = worker_for
        self._worker_id = worker_id
        self._credentials = credentials
        self._called_at = called_at
        self._running: deque[Attempt] = deque()

    def run(self, candidates: Sequence[Candidate], deadline: float) -> Endpoint | None:
        """The winner's endpoint, if any. No other connection is left behind."""
        untried, next_at, running = deque(candidates), 0.0, self._running
        waited = monotonic() - self._called_at
        try:
            while untried or running:
                if untried and (not running or monotonic() >= next_at):
                    next_at = monotonic() + HEAD_START
                    self._start(untried.popleft(), waited)
                    continue
                candidate, worker, dial = running[0]
                alone = len(running) == 1 and not untried
                until = deadline if alone else min(deadline, monotonic() + LOOK_TIME)
                if not worker._host.wait(dial, worker._engine, until):
                    if monotonic() >= deadline:
                        raise TimeoutError("timed out")
                    running.rotate()
                elif dial.crowded_out:
                    running.popleft()
                    self._start(candidate, monotonic() - self._called_at)
                elif dial.error is not None:
                    running.popleft()
                    self.errors.append(dial.error)
                    self.nobody_listens |= dial.nobody_listens
                    self.answered |= not dial.nobody_listens
                else:
                    endpoint = worker._endpoint_of(dial.connection)
                    running.popleft()
                    return endpoint
            return None
        finally:
            for _, worker, dial in running:
                worker._host.tidy(worker._engine.cancel, dial)

    def _start(self, candidate: Candidate, waited: float) -> None:
        try:
            worker = self._worker_for(candidate)
            host = worker._host
            with host.driver.lock:
                if host.closing:
                    raise unreachable(candidate, "the worker was closed")
                route, now = route_to(host.socket, candidate), monotonic()
                dial = host.run(
                    host.engine.connect, route, now, self._worker_id, waited, self._credentials
                )
                self._running.append((candidate, worker, dial))
        except ConnectError as error:
            self.errors.append(error)
