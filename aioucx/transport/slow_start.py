"""HyStart++ (RFC 9406): ends slow start when a queue builds, before that overflows."""

import math

# The RFC's constants, from section 4.3.
MIN_RISE = 0.004  # seconds by which the round trip must grow to count
MAX_RISE = 0.016
RISE_DIVISOR = 8
ROUND_SAMPLES = 8
CAUTIOUS_GROWTH = 1 / 4
CAUTIOUS_ROUNDS = 5


class SlowStart:
    """Compares the least round trip of each round with that of the round before.

    Attributes:
        growth: Datagrams that the window gains for each one delivered; 0 once slow start is over.
    """

    __slots__ = (
        "_baseline",
        "_cautious_rounds",
        "_last_least",
        "_least",
        "_round_end",
        "_samples",
        "growth",
    )

    def __init__(self) -> None:
        self.growth = 1.0
        self._round_end = self._samples = self._cautious_rounds = 0
        self._least = self._last_least = self._baseline = math.inf

    def handle_sample(self, sample: float, acked_psn: int, next_psn: int) -> None:
        if acked_psn > self._round_end:
            self._round_end, self._samples = next_psn, 0
            self._last_least, self._least = self._least, math.inf
            self._cautious_rounds += self.growth < 1
        self._least = min(self._least, sample)
        self._samples += 1
        if self._cautious_rounds >= CAUTIOUS_ROUNDS:
            self.growth = 0.0
        elif self._samples < ROUND_SAMPLES:
            return
        elif self.growth == 1:
            rise = max(MIN_RISE, min(self._last_least / RISE_DIVISOR, MAX_RISE))
            if self._least >= self._last_least + rise:
                self.growth, self._baseline = CAUTIOUS_GROWTH, self._least
        elif self._least < self._baseline:  # it was jitter
            self.growth, self._cautious_rounds = 1.0, 0
