"""How far a close or a shutdown has come, and how long it may still take."""

import math

from aioucx.engine.timers import Timers
from aioucx.errors import Error
from aioucx.transport.rtt import RoundTrip

LINGER_PROBES = 128  # probe time-outs for the last ACK: with back-off, seven tries
MAX_LINGER = 2.0  # seconds


class Closing:
    """First the data is flushed, for as long as that makes progress. Then the end lingers."""

    __slots__ = (
        "_limit",
        "_progress",
        "_stalls_at",
        "_timers",
        "end_sent",
        "error",
        "fault",
        "lingering",
        "peer_ended",
    )

    def __init__(self, timers: Timers, fault: str = "") -> None:
        self.fault = fault  # what the end marker says; empty if the end is clean
        self._timers = timers
        self.end_sent = False  # which says that our data is all acknowledged
        self.peer_ended = False
        self.lingering = False
        self.error: Error | None = None  # a reset that took unacknowledged data with it
        self._limit = self._stalls_at = math.inf
        self._progress: int | None = None

    @property
    def deadline(self) -> float:
        return min(self._limit, self._timers.real_time(self._stalls_at))

    @property
    def is_hurried(self) -> bool:
        return self._limit == self.deadline

    def limit_to(self, deadline: float) -> None:
        self._limit = min(self._limit, deadline)

    def watch_flush(self, progress: int, timeout: float, now: float) -> None:
        if progress != self._progress:
            self._progress, self._stalls_at = progress, self._timers.clock(now) + timeout

    def linger(self, rtt: RoundTrip, now: float) -> None:
        if not self.lingering:
            self.lingering = True
            seconds = min(LINGER_PROBES * rtt.probe_timeout, MAX_LINGER)
            self._stalls_at = self._timers.clock(now) + seconds

    def restart(self) -> None:
        """A new epoch needs its own end marker."""
        self.end_sent = self.lingering = False
        self._progress = None
