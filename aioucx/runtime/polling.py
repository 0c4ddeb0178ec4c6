"""When to spin on the socket, as waking from sleep costs more than a round trip on loopback."""

import math

from aioucx.config import Config

AUTO_POLL_TIME = 100e-6  # seconds
AWAKE_TIME = 0.0005  # seconds of silence after which a peer sleeps, and answers too late for that
MISS_PENALTY = 4  # of a poll, against 1 for a hit
GIVE_UP_SCORE = 12
MAX_SCORE = 16
FIRST_REST = 0.001  # seconds
LONGEST_REST = 0.128


class Polling:
    """Rests if polls keep missing: short of cores, they take the time that the peer needs.

    Attributes:
        awake_time: A peer is worth polling for if its last two datagrams came within this time.
        duration: How long the next poll may take. Misses make it longer, or two sleeping peers
            would stay asleep wherever waking one takes longer than the other's poll.
        rests_until: There is to be no poll before this time.
        score: Not 0 while there were misses of late.
    """

    __slots__ = ("_poll_time", "_rest", "awake_time", "duration", "rests_until", "score")

    def __init__(self, config: Config, allowed: bool) -> None:
        self._poll_time = AUTO_POLL_TIME if config.poll_time == "auto" else config.poll_time
        self.awake_time = AWAKE_TIME if config.poll_time == "auto" else math.inf
        self.duration = self._poll_time
        self.rests_until = 0.0 if self._poll_time and allowed else math.inf
        self.score = 0
        self._rest = FIRST_REST

    def handle_hit(self) -> None:
        self._set_score(max(self.score - 1, 0))
        if not self.score:
            self._rest = FIRST_REST

    def handle_miss(self, now: float) -> None:
        self._set_score(min(self.score + MISS_PENALTY, MAX_SCORE))
        if self.score >= GIVE_UP_SCORE:
            self.rests_until = now + self._rest
            self._rest = min(2 * self._rest, LONGEST_REST)

    def _set_score(self, score: int) -> None:
        self.score, self.duration = score, self._poll_time * (1 + score / MISS_PENALTY)
