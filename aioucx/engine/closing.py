"""How far a close has come, and how long it may still take."""

import math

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
        "end_sent",
        "error",
        "lingering",
        "peer_ended",
    )

    def __init__(self) -> None:
        self.end_sent = False  # which says that our data is all acknowledged
        self.peer_ended = False
        self.lingering = False
        self.error: Error | None = None  # a reset that took unacknowledged data with it
        self._limit = self._stalls_at = math.inf
        self._progress: int | None = None

    @property
    def deadline(self) -> float:
        return min(self._limit, self._stalls_at)

    @property
    def is_hurried(self) -> bool:
        return self._limit < self._stalls_at

    def limit_to(self, deadline: float) -> None:
        self._limit = min(self._limit, deadline)

    def watch_flush(self, progress: int, timeout: float, now: float) -> None:
        if progress != self._progress:
            self._progress, self._stalls_at = progress, now + timeout

    def linger(self, rtt: RoundTrip, now: float) -> None:
        if not self.lingering:
            self.lingering = True
            self._stalls_at = now + min(LINGER_PROBES * rtt.probe_timeout, MAX_LINGER)

    def forgive(self, stall: float) -> None:
        self._stalls_at += stall

    def restart(self) -> None:
        """A new epoch needs its own end marker."""
        self.end_sent = self.lingering = False
        self._progress = None
