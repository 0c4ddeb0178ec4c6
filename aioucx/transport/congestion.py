"""Congestion control: what the network can take, which credit knows nothing about."""

import math

from aioucx.transport.cubic import LOSS_FACTOR, Cubic
from aioucx.transport.pacer import Pacer
from aioucx.transport.rtt import GRANULARITY, LONG_RTT, RoundTrip
from aioucx.transport.slow_start import SlowStart

INITIAL_WINDOW = 16  # datagrams
MIN_WINDOW = 4  # datagrams: enough for a loss to show in the selective ACKs
MIN_PACED_WINDOW = 2  # the RFC's, where a slow link may be shared
CLEAR_INCREASE = 4  # datagrams a round trip on a short path with no queue, as in TCP Illinois
MAX_STEP = 16  # datagrams by which the window opens at a time, on a short path with a long queue
SLOW_START_GAIN = 2.0  # the pace, in windows for each round trip (RFC 9002, section 7.7)
STEADY_GAIN = 1.25


class Cut:
    """What a cut of the window changed, in case its losses turn out to be none.

    Attributes:
        first_psn: It answered the losses from this PSN on.
        losses: How many of those may be real.
    """

    __slots__ = ("cubic", "first_psn", "losses", "window")

    def __init__(self, window: float, cubic: Cubic | None, first_psn: int, losses: int) -> None:
        self.window = window
        self.cubic = cubic
        self.first_psn = first_psn
        self.losses = losses


class Congestion:
    """A window of datagrams: slow start, then CUBIC. On all but short paths it is also paced.

    A short path without a queue loses datagrams by chance, so there the window recovers faster.
    With a long queue it opens in steps. The kernel's TCP answers its ACKs sooner than a process
    can, so after growth by single datagrams it would be the only one to find the queue full.
    """

    __slots__ = (
        "_cubic",
        "_cut",
        "_pacer",
        "_recovery_end",
        "_rtt",
        "_slow_start",
        "_threshold",
        "in_use",
        "window",
    )

    def __init__(self, rtt: RoundTrip) -> None:
        self._rtt = rtt
        self.restart(0)

    def restart(self, next_psn: int) -> None:
        """Start over. What becomes of earlier PSNs says nothing of the path."""
        self.window: float = INITIAL_WINDOW
        self.in_use = False  # a window that is not being filled must not grow
        self._cubic: Cubic | None = None  # in slow start
        self._slow_start: SlowStart | None = None
        self._threshold = 0.0  # up to which the window doubles again, after an outage
        self._pacer: Pacer | None = None
        self._recovery_end = next_psn
        self._cut: Cut | None = None

    @property
    def has_lost(self) -> bool:
        return self._cut is not None

    def allowance(self, in_flight: int, now: float) -> int:
        """How many datagrams may leave now."""
        allowed = int(self.window) - in_flight
        if self._rtt.least < LONG_RTT:
            self._pacer = None
            if self._cubic is not None and self._rtt.smoothed > self._rtt.least + LONG_RTT:
                return _in_steps(int(self.window)) - in_flight
            return allowed
        if self._pacer is None:
            self._pacer = Pacer(self._rtt)
        return min(allowed, self._pacer.allowance(self._interval(), now))

    def resume_at(self, in_flight: int, now: float) -> float:
        """When to try again after an allowance of none. Never, if it takes an ACK."""
        if self._pacer is None:
            return math.inf
        return self._pacer.hold(self._interval(), in_flight >= int(self.window), now)

    def handle_demand(self, in_flight: int, count: int, ready: int) -> None:
        """`count` of `ready` datagrams leave. Those that only pacing holds use the window too.

        See RFC 9002, section 7.8.
        """
        self.in_use = 2 * (in_flight + (count if self._pacer is None else ready)) > self.window

    def handle_sent(self, count: int) -> None:
        if self._pacer is not None:
            self._pacer.handle_sent(count * self._interval())

    def handle_sample(self, sample: float, acked_psn: int, next_psn: int) -> None:
        """Take a round trip that was measured while the window was in use."""
        if self._cubic is None and self._pacer is not None:
            if self._slow_start is None:
                self._slow_start = SlowStart()
            self._slow_start.handle_sample(sample, acked_psn, next_psn)
            if not self._slow_start.growth:
                self._cubic = Cubic(self.window, self.window, self.window)

    def handle_delivered(self, count: int, acked_psn: int, now: float) -> None:
        if self.window < self._threshold:
            self.window = min(self.window + count, self._threshold)
            return
        if acked_psn < self._recovery_end:
            return
        window, rtt = self.window, self._rtt
        if self._cubic is None:
            self.window += count if self._slow_start is None else count * self._slow_start.growth
            return
        self.window = self._cubic.grow(window, count, rtt.smoothed, now)
        if self._pacer is None and rtt.smoothed - rtt.least <= GRANULARITY:
            self.window = max(self.window, window + CLEAR_INCREASE * count / window)

    def handle_loss(self, psn: int, count: int, next_psn: int) -> bool:
        """Take `count` losses up to `psn`. Shrink once for a round trip's, and say whether now."""
        if psn < self._recovery_end:
            if self._cut is not None:
                self._cut.losses += count
            return False
        prior = plateau = self.window
        self._cut = Cut(prior, self._cubic, self._recovery_end, count)
        self._recovery_end, self._threshold = next_psn, 0.0
        if self._cubic is not None and prior < self._cubic.plateau:
            plateau *= (1 + LOSS_FACTOR) / 2  # another flow has come (RFC 9438, section 4.7)
        self.window = max(
            prior * LOSS_FACTOR, MIN_WINDOW if self._pacer is None else MIN_PACED_WINDOW
        )
        self._cubic = Cubic(self.window, prior, plateau)
        return True

    def handle_outage(self) -> None:
        """After `handle_loss`: nothing got through for a while (RFC 9002, section 7.6)."""
        self._threshold = max(self._threshold, self.window)
        self.window, self.in_use = MIN_WINDOW, True

    def handle_spurious_loss(self, psn: int) -> None:
        """A datagram was only late. If all were, undo the cut (RFC 9438, section 4.9.2)."""
        cut = self._cut
        if cut is None or psn < cut.first_psn:
            return
        cut.losses -= 1
        if not cut.losses:
            self._cut, self._recovery_end = None, cut.first_psn
            if self.window < cut.window:
                self.window, self._cubic = cut.window, cut.cubic

    def _interval(self) -> float:
        doubles = self._cubic is None or self.window < self._threshold
        gain = SLOW_START_GAIN if doubles else STEADY_GAIN
        return self._rtt.smoothed / (gain * self.window)


def _in_steps(window: int) -> int:
    """Round down to three binary digits, or to a multiple of `MAX_STEP` if that is nearer."""
    return window - window % min(1 << max(window.bit_length() - 3, 0), MAX_STEP)
