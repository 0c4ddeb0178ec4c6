"""How long a gap may stay open before it counts as a loss, after RACK (RFC 8985, section 6.2)."""

import math

from aioucx.transport.rtt import RoundTrip

STEP = 1 / 4  # of the least round trip, for each round trip with a spurious loss
PERSISTENCE = 16  # real losses after which the path is tried without a window again


class Reordering:
    """A path gets no reordering window until it has shown that it reorders."""

    __slots__ = ("_grown_at", "_losses_left", "_rtt", "_steps")

    def __init__(self, rtt: RoundTrip) -> None:
        self._rtt = rtt
        self._steps = self._losses_left = 0
        self._grown_at = -math.inf

    @property
    def window(self) -> float:
        """In seconds. It is at most a round trip, as a repair would take no longer."""
        return min(self._steps * STEP * self._rtt.least, self._rtt.smoothed)

    def handle_spurious_loss(self, now: float) -> None:
        self._losses_left = PERSISTENCE
        if now >= self._grown_at + self._rtt.smoothed:
            self._grown_at = now
            self._steps += 1

    def handle_congestion(self) -> None:
        if self._losses_left:
            self._losses_left -= 1
        else:
            self._steps = 0
