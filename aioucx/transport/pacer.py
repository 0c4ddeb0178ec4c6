"""Spreads a window over the round trip, as a whole train at once would overflow a short queue."""

import math

from aioucx.transport.rtt import GRANULARITY, LONG_RTT, RoundTrip

POLLS = 4  # times that a sender asks to be called again at once, after the loop was late


class Pacer:
    """A token bucket (RFC 9002, section 7.7) that is as deep as the event loop is late.

    A sender whose loop iterates every 10 ms must send 10 ms worth at a time, or lose the rest.
    Such a loop sees a timer or an ACK only in the iteration after the one in which it came. That
    would double the bursts, so the sender polls: it asks to be called in every iteration.
    """

    __slots__ = ("_late", "_late_until", "_paced_at", "_polls", "_resume_at", "_rtt")

    def __init__(self, rtt: RoundTrip) -> None:
        self._rtt = rtt
        self._paced_at = -math.inf  # the time that the datagrams sent so far have used up
        self._resume_at = math.inf
        self._late = 0.0  # the most by which the loop has lately missed `_resume_at`
        self._late_until = -math.inf
        self._polls = 0  # that are left

    def allowance(self, interval: float, now: float) -> int:
        """How many datagrams may leave now, at one in each `interval`."""
        if now > self._late_until:
            self._late = 0.0
        if (late := now - self._resume_at) >= self._late:
            # After a long stall, the whole window at once would only be dropped.
            self._late = min(late, self._rtt.smoothed / 2)
            self._late_until = now + 2 * self._rtt.smoothed
        if late >= LONG_RTT:
            self._polls = POLLS
        self._resume_at = math.inf
        depth = 2 * max(GRANULARITY, interval) + self._late
        self._paced_at = max(self._paced_at, now - depth)
        return int((now - self._paced_at) / interval)

    def hold(self, interval: float, needs_ack: bool, now: float) -> float:
        """When to try again after an allowance of none."""
        if self._polls:
            self._polls, self._resume_at = self._polls - 1, math.nextafter(now, math.inf)
        elif not needs_ack:
            self._resume_at = max(now + GRANULARITY, self._paced_at + interval)
        return self._resume_at

    def handle_sent(self, duration: float) -> None:
        self._paced_at += duration
