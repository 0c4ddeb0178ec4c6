"""Whether polling pays. Waking from sleep costs more than a round trip on loopback."""

from aioucx.config import Config

AUTO_POLL_TIME = 100e-6  # seconds
MISS_PENALTY = 4  # against 1 for a hit
GIVE_UP_SCORE = 12
MAX_SCORE = 16
FIRST_REST = 0.001  # seconds
LONGEST_REST = 0.128


class Polling:
    """Rests when polls miss: on a machine short of cores they take the time that the peer needs.

    Misses also make a poll longer. Otherwise two sleeping peers would stay asleep wherever
    waking one takes longer than the other's poll.
    """

    __slots__ = ("_rest", "_shortest", "duration", "resume_at", "score")

    def __init__(self, config: Config) -> None:
        self._shortest = AUTO_POLL_TIME if config.poll_time == "auto" else config.poll_time
        self.duration = self._shortest
        self.resume_at = 0.0 if self.duration else float("inf")
        self.score = 0
        self._rest = FIRST_REST

    def handle_hit(self) -> None:
        self._set_score(self.score - 1)
        if not self.score:
            self._rest = FIRST_REST

    def handle_miss(self, now: float) -> None:
        self._set_score(self.score + MISS_PENALTY)
        if self.score >= GIVE_UP_SCORE:
            self.resume_at = now + self._rest
            self._rest = min(2 * self._rest, LONGEST_REST)

    def _set_score(self, score: int) -> None:
        self.score = min(score, MAX_SCORE)
        self.duration = self._shortest * (1 + self.score / MISS_PENALTY)
