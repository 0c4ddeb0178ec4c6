"""Connecting, to the first that answers of a name's several addresses."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from time import monotonic
from typing import TYPE_CHECKING

from aioucx.api.dialing import FIRST_PAUSE, HEAD_START, LONGEST_PAUSE, route_to, unreachable
from aioucx.engine import Dial
from aioucx.errors import ConnectError
from aioucx.net.names import Candidate
from aioucx.sync.endpoint import Endpoint

if TYPE_CHECKING:
    from aioucx.sync.worker import Worker

LOOK_TIME = 0.01  # seconds of waiting for one attempt, while another may be the first to succeed

Attempt = tuple["Worker", Dial]


def connect(
    worker_for: Callable[[Candidate], "Worker"],
    candidates: Sequence[Candidate],
    worker_id: bytes,
    patience: float,
    deadline: float,
) -> Endpoint:
    """Connect. While nobody listens, keep trying for `patience` seconds."""
    called_at, pause = monotonic(), FIRST_PAUSE
    while True:
        race = Race(worker_for, worker_id, monotonic() - called_at)
        if (endpoint := race.run(candidates, deadline)) is not None:
            return endpoint
        error = ConnectError("; ".join(map(str, race.errors)))
        left = called_at + patience - monotonic()
        if not (patience and race.nobody_listens):
            raise copy(race.errors[0]) if len(race.errors) == 1 else error
        if left <= FIRST_PAUSE:
            raise ConnectError(
                f"{error}, and nobody listened within connect_timeout={patience:g} s"
            )
        time.sleep(max(min(pause, left - FIRST_PAUSE, deadline - monotonic()), 0))
        if monotonic() >= deadline:
            raise TimeoutError("timed out")
        pause = min(2 * pause, LONGEST_PAUSE)


class Race:
    """Where ICMP is hidden a wrong address only times out, so the next does not wait for it."""

    def __init__(
        self, worker_for: Callable[[Candidate], "Worker"], worker_id: bytes, waited: float
    ) -> None:
        self.errors: list[Exception] = []
        self.nobody_listens = False
        self._worker_for = worker_for
        self._worker_id = worker_id
        self._waited = waited
        self._running: deque[Attempt] = deque()

    def run(self, candidates: Sequence[Candidate], deadline: float) -> Endpoint | None:
        """The winner's endpoint, if any. No other connection is left behind."""
        untried, next_at, running = deque(candidates), 0.0, self._running
        try:
            while untried or running:
                if untried and (not running or monotonic() >= next_at):
                    next_at = monotonic() + HEAD_START
                    self._start(untried.popleft())
                    continue
                worker, dial = running[0]
                alone = len(running) == 1 and not untried
                until = deadline if alone else min(deadline, monotonic() + LOOK_TIME)
                if not worker._host.driver.wait(dial, until):
                    if monotonic() >= deadline:
                        raise TimeoutError("timed out")
                    running.rotate()
                elif dial.error is not None:
                    running.popleft()
                    self.errors.append(dial.error)
                    self.nobody_listens |= dial.nobody_listens
                else:
                    endpoint = worker._endpoint_of(dial.connection)
                    running.popleft()
                    return endpoint
            return None
        finally:
            for worker, dial in running:
                worker._host.tidy(worker._engine.cancel, dial)

    def _start(self, candidate: Candidate) -> None:
        try:
            worker = self._worker_for(candidate)
            host = worker._host
            with host.driver.lock:
                if host.closing:
                    raise unreachable(candidate, "the worker was closed")
                route, now = route_to(host.socket, candidate), monotonic()
                dial = host.run(host.engine.connect, route, now, self._worker_id, self._waited)
                self._running.append((worker, dial))
        except ConnectError as error:
            self.errors.append(error)
