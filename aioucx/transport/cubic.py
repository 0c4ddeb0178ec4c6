"""CUBIC's window between two congestion events (RFC 9438), in datagrams and seconds."""

import math

LOSS_FACTOR = 0.7  # the RFC's beta
SCALE = 0.4  # its C, in datagrams for each second cubed
RENO_INCREASE = 3 * (1 - LOSS_FACTOR) / (1 + LOSS_FACTOR)  # its alpha: Reno's rate on average
MAX_GROWTH = 1.5  # in one round trip


class Cubic:
    """Returns fast to the window that met a loss, lingers there, and then probes beyond.

    Where Reno would do better, as with a small window, it follows Reno instead.

    Attributes:
        plateau: The RFC's W_max.
    """

    __slots__ = ("_elapsed", "_grown_at", "_plateau_at", "_prior", "_reno", "plateau")

    def __init__(self, window: float, prior: float, plateau: float) -> None:
        """Start from `window`, which was `prior` before the event."""
        self.plateau = plateau
        self._prior = prior
        self._reno = window
        self._plateau_at = math.cbrt((plateau - window) / SCALE)
        self._elapsed = 0.0
        self._grown_at = math.inf

    def grow(self, window: float, count: int, rtt: float, now: float) -> float:
        """The window after `count` more datagrams were delivered."""
        # Time in which the window was not in use must not count (section 5.8).
        self._elapsed += min(max(now - self._grown_at, 0.0), 2 * rtt)
        self._grown_at = now
        self._reno += (1 if self._reno >= self._prior else RENO_INCREASE) * count / window
        if self._curve(self._elapsed) < self._reno:
            return max(self._reno, window)
        target = min(max(self._curve(self._elapsed + rtt), window), MAX_GROWTH * window)
        return window + (target - window) * min(count / window, 1.0)

    def _curve(self, elapsed: float) -> float:
        return SCALE * (elapsed - self._plateau_at) ** 3 + self.plateau
