"""Spinning on the socket, as waking from sleep costs more than a round trip on loopback."""

from time import monotonic

from aioucx.config import Config
from aioucx.net.io import DatagramIO

AUTO_POLL_TIME = 100e-6  # seconds
MISS_PENALTY = 4  # of a poll, against 1 for a hit
GIVE_UP_SCORE = 12
MAX_SCORE = 16
FIRST_REST = 0.001  # seconds
LONGEST_REST = 0.128


class Polling:
    """Rests if polls keep missing: short of cores, they take the time that the peer needs."""

    __slots__ = ("_duration", "_rest", "_rest_ends", "_score")

    def __init__(self, config: Config) -> None:
        self._duration = AUTO_POLL_TIME if config.poll_time == "auto" else config.poll_time
        self._score = 0
        self._rest = FIRST_REST
        self._rest_ends = 0.0

    def poll(self, io: DatagramIO, now: float, deadline: float) -> bool:
        """Say whether `io` has read a datagram."""
        if now < self._rest_ends or not self._duration:
            return False
        # Misses make a poll longer, or two sleeping peers might never catch each other awake.
        until = min(now + self._duration * (1 + self._score / MISS_PENALTY), deadline)
        while io.drained and monotonic() < until:
            if io.read():
                if self._score:
                    self._score -= 1
                else:
                    self._rest = FIRST_REST
                return True
        self._score = min(self._score + MISS_PENALTY, MAX_SCORE)
        if self._score >= GIVE_UP_SCORE:
            self._rest_ends = until + self._rest
            self._rest = min(2 * self._rest, LONGEST_REST)
        return False
