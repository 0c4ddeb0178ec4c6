"""Keepalives, and the judgement that a peer has been silent for too long."""

import math

from aioucx.config import Config

RELAXED_FACTOR = 16  # how much rarer keepalives are where others watch the same peer
_GRID = 16  # keepalives share this many wake-ups in each interval, however many peers there are


class Liveness:
    """When to ask a quiet peer for a sign of life, and when to give it up.

    Attributes:
        heard_at: When its last datagram came.
        due_at: No keepalive is due before this.
        first_asked_at: When the first keepalive since then left, if this is later than `heard_at`.
    """

    __slots__ = (
        "_asked_at",
        "_expires_at",
        "_interval",
        "_slack",
        "_tick",
        "_timeout",
        "due_at",
        "first_asked_at",
        "heard_at",
    )

    def __init__(self, config: Config, seed: int, relaxed: bool, now: float) -> None:
        self.heard_at = self.first_asked_at = self._asked_at = now
        self._timeout = config.peer_timeout
        self._expires_at = math.inf
        longest = min(config.keepalive, config.peer_timeout / 4)
        self._tick = longest / _GRID
        self._interval = longest * (1 - seed % 256 / 1024)  # spreads the peers in time
        self._slack = min(RELAXED_FACTOR, config.peer_timeout / 4 / longest) if relaxed else 1
        self._plan()

    @property
    def expires_at(self) -> float:
        """When the peer is given up if it stays silent, on the protocol clock."""
        return self._expires_at if self.first_asked_at > self.heard_at else math.inf

    def poll_keepalive(self, now: float, clock: float) -> bool:
        """Whether to send one now. `clock` is what the protocol clock shows."""
        self._plan()
        if now < self.due_at:
            return False
        if self.first_asked_at <= self.heard_at:
            # The time in which we did not ask is not the peer's silence, beyond one interval.
            self._expires_at = clock - min(now - self.heard_at, self._interval) + self._timeout
            self.first_asked_at = now
        self._asked_at = now
        self._plan()
        return True

    def tighten(self) -> None:
        self._slack = 1
        self._plan()

    def _plan(self) -> None:
        if self.heard_at >= self._asked_at:
            due_at = self.heard_at + self._slack * self._interval
        else:
            due_at = self._asked_at + self._interval
        self.due_at = due_at // self._tick * self._tick
