"""The round-trip estimate, with RFC 9002's weights."""

import math

NEVER = math.inf  # as a deadline
AT_ONCE = -math.inf
ACK_DELAY = 0.001  # seconds for which an ACK waits for a datagram to ride on
MAX_ACK_DELAY = 0.024  # the most seconds for which it waits if the sender allows that, as in QUIC
ACK_GRID = 0.008  # seconds; those deadlines are rounded to this, and so share wake-ups
GRANULARITY = 0.001  # seconds: what an event loop's timers can tell apart
LONG_RTT = 4 * GRANULARITY  # seconds from which a path is long; timers cannot pace a shorter one
MAX_PROBE_INTERVAL = 1.0  # seconds; back-off stops here, so that a healed path is soon noticed


class RoundTrip:
    """How long the peer takes to answer, and so how long to wait before asking again."""

    __slots__ = ("_measured", "_variation", "least", "probe_timeout", "smoothed")

    def __init__(self, guess: float) -> None:
        self.restart(guess)

    def restart(self, guess: float) -> None:
        self._measured, self.least = False, math.inf
        self.handle_sample(guess)
        self._measured = False  # a handshake's time includes its retries, so it may be too long

    def handle_sample(self, sample: float) -> None:
        sample = min(sample, MAX_PROBE_INTERVAL)  # a longer one measures a blocked loop
        if not self._measured and sample < self.least:
            self.smoothed = sample
            self._variation = sample / 2
        self._measured = True
        self.least = min(self.least, sample)
        self._variation += (abs(self.smoothed - sample) - self._variation) / 4
        self.smoothed += (sample - self.smoothed) / 8
        self.probe_timeout = min(
            self.smoothed + max(4 * self._variation, GRANULARITY) + ACK_DELAY, MAX_PROBE_INTERVAL
        )

    def backed_off(self, tries: int) -> float:
        """The wait after this many unanswered tries."""
        return min(self.probe_timeout * (1 << min(tries, 10)), MAX_PROBE_INTERVAL)

    def handle_untimed_ack(self) -> None:
        """Stay backed off until the next sample, or a round trip that has grown is never timed."""
        self.probe_timeout = self.backed_off(1)
