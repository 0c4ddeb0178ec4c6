"""Whether polling pays. Waking from sleep costs more than a round trip on loopback."""

from aioucx.config import Config

AUTO_POLL_TIME = 100e-6  # seconds
MISS_PENALTY = 4  # against 1 for a hit
GIVE_UP_SCORE = 12
MAX_SCORE = 16
FIRST_REST = 0.001  # seconds
LONGEST_REST = 0.128


class Polling:
    """Rests when polls miss: on a machine short of cores they take the time that the peer needs."""

    __slots__ = ("_rest", "duration", "resume_at", "score")

    def __init__(self, config: Config) -> None:
        self.duration = AUTO_POLL_TIME if config.poll_time == "auto" else config.poll_time
        self.resume_at = 0.0 if self.duration else float("inf")
        self.score = 0
        self._rest = FIRST_REST

    def handle_hit(self) -> None:
        self.score = max(self.score - 1, 0)
        if not self.score:
            self._rest = FIRST_REST

    def handle_miss(self, now: float) -> None:
        self.score = min(self.score + MISS_PENALTY, MAX_SCORE)
        if self.score >= GIVE_UP_SCORE:
            self.resume_at = now + self._rest
            self._rest = min(2 * self._rest, LONGEST_REST)
