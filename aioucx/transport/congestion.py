"""Congestion control: what the network can take, which credit knows nothing about."""

import math

from aioucx.transport.rtt import GRANULARITY, RoundTrip

INITIAL_WINDOW = 16  # datagrams
MIN_WINDOW = 4  # datagrams: enough for a loss to show in the selective ACKs
# CUBIC's (RFC 9438): halving would leave a link with a short queue a quarter idle.
LOSS_FACTOR = 0.7
CLEAR_INCREASE = 4  # datagrams a round trip while no queue shows in it, as in TCP Illinois
PACED_RTT = 4 * GRANULARITY  # seconds; timers are too coarse to pace a shorter round trip


class Congestion:
    """A window of datagrams: slow start, then additive increase and multiplicative decrease.

    On a long path the window is also spread over the round trip, as a whole train at once would
    overflow a short queue.
    """

    __slots__ = ("_paced_at", "_recovery_end", "_rtt", "_threshold", "in_use", "window")

    def __init__(self, rtt: RoundTrip) -> None:
        self.window: float = INITIAL_WINDOW
        self.in_use = False  # a window that is not being filled must not grow
        self._rtt = rtt
        self._threshold = math.inf
        self._recovery_end = 0
        self._paced_at = -math.inf

    def allowance(self, in_flight: int, now: float) -> int:
        """How many datagrams may leave now."""
        allowed = int(self.window) - in_flight
        if self._rtt.least < PACED_RTT:
            return allowed
        interval = self._interval()
        self._paced_at = max(self._paced_at, now - max(2 * GRANULARITY, 2 * interval))
        return min(allowed, int((now - self._paced_at) / interval))

    def resume_at(self, in_flight: int, now: float) -> float:
        """When to try again after an allowance of none. Never, if it takes an ACK."""
        return now + GRANULARITY if in_flight < int(self.window) else math.inf

    def handle_sent(self, count: int) -> None:
        if self._rtt.least >= PACED_RTT:
            self._paced_at += count * self._interval()

    def handle_delivered(self, count: int, acked_psn: int) -> None:
        if acked_psn < self._recovery_end:
            return
        if self.window < self._threshold:
            self.window += count
        else:
            queued = self._rtt.smoothed - self._rtt.least > GRANULARITY
            self.window += (1 if queued else CLEAR_INCREASE) * count / self.window

    def handle_loss(self, psn: int, next_psn: int) -> None:
        """Shrink the window, once for all the losses of one round trip."""
        if psn >= self._recovery_end:
            self._recovery_end = next_psn
            self.window = self._threshold = max(self.window * LOSS_FACTOR, MIN_WINDOW)

    def _interval(self) -> float:
        gain = 2 if self.window < self._threshold else 1.25  # RFC 9002, section 7.7
        return self._rtt.smoothed / (gain * self.window)
