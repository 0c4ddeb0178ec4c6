"""Keepalives, and the judgement that a peer has been silent for too long."""

from aioucx.config import Config

STALL = 0.1  # seconds; a timer this late shows that our own loop stood still
RELAXED_FACTOR = 16  # how much rarer keepalives are where others watch the same peer
_GRID = 16  # keepalives share this many wake-ups in each interval, however many peers there are


class Liveness:
    """When to ask a quiet peer for a sign of life, and when to give it up.

    Attributes:
        heard_at: When its last datagram came.
        due_at: Neither is due before this.
        first_asked_at: When the first keepalive since then left, if this is later than `heard_at`.
    """

    __slots__ = (
        "_asked_at",
        "_excused_at",
        "_interval",
        "_slack",
        "_tick",
        "_timeout",
        "due_at",
        "first_asked_at",
        "heard_at",
    )

    def __init__(self, config: Config, seed: int, relaxed: bool, now: float) -> None:
        self.heard_at = self.first_asked_at = self._asked_at = self._excused_at = now
        self._timeout = config.peer_timeout
        longest = min(config.keepalive, config.peer_timeout / 4)
        self._tick = longest / _GRID
        self._interval = longest * (1 - seed % 256 / 1024)  # spreads the peers in time
        self._slack = min(RELAXED_FACTOR, config.peer_timeout / 4 / longest) if relaxed else 1
        self._plan()

    def poll_keepalive(self, now: float) -> bool:
        """Whether to send one now. Call it when `due_at` has come."""
        if due := now >= self._ask_at():
            self._excuse(now)
            self._asked_at = now
            if self.first_asked_at <= self.heard_at:
                self.first_asked_at = now
        self._plan()
        return due

    def has_expired(self, now: float) -> bool:
        return now >= self._silent_since() + self._timeout

    def forgive(self, stall: float, now: float) -> None:
        """Our own loop stood still for so long, which is not the peer's silence."""
        self._excused_at = min(self._silent_since() + stall, now)

    def tighten(self, now: float) -> None:
        self._excuse(now)
        self._slack = 1
        self._plan()

    def _plan(self) -> None:
        self.due_at = min(self._ask_at(), self._silent_since() + self._timeout)

    def _silent_since(self) -> float:
        return max(self.heard_at, self._excused_at)

    def _is_relaxed(self) -> bool:
        return self._slack > 1 and self._silent_since() >= self._asked_at

    def _excuse(self, now: float) -> None:
        """The time in which we did not ask is not the peer's silence."""
        if self._is_relaxed():
            self._excused_at = max(self._excused_at, now - self._interval)

    def _ask_at(self) -> float:
        wait = self._slack * self._interval if self._is_relaxed() else self._interval
        return (max(self._silent_since(), self._asked_at) + wait) // self._tick * self._tick
