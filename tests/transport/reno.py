"""A model of TCP Reno with selective ACKs (RFC 5681), to share a simulated link with."""

from functools import partial

from aioucx.testing.faults import Link

SEGMENT = 1472  # bytes, as in aioucx's datagrams


class EarlyDropLink(Link):
    """Drops by chance as its queue fills, as RED does.

    A queue that drops only when it is full favours whichever flow has the luckier rhythm.
    """

    def transmit(self, size, now):
        fullness = (self._busy_until - now) * self.faults.bandwidth / self.faults.queue
        if self._random() < 0.1 * (fullness - 0.5):
            return self._drop("overflowed")
        return super().transmit(size, now)


class Reno:
    """It never runs out of data, and hears of a loss one round trip after it sent the segment."""

    def __init__(self, network, link):
        self.network, self.delivered = network, 0
        self._link = link
        self._window, self._threshold = 10.0, float("inf")
        self._in_flight = self._sent = self._recovery_end = 0
        self._rtt = 2 * link.faults.delay
        self._fill()

    def _fill(self):
        while self._in_flight < int(self._window):
            self._in_flight += 1
            self._send()

    def _send(self):
        now, self._sent = self.network.now, self._sent + 1
        if arrivals := self._link.transmit(SEGMENT, now):
            self._rtt = arrivals[0] + self._link.faults.delay - now
        outcome = self._handle_ack if arrivals else self._handle_loss
        self.network.call_at(now + self._rtt, partial(outcome, self._sent))

    def _handle_ack(self, number):
        self.delivered += SEGMENT
        self._in_flight -= 1
        if number > self._recovery_end:
            self._window += 1 if self._window < self._threshold else 1 / self._window
        self._fill()

    def _handle_loss(self, number):
        self._in_flight -= 1
        if number > self._recovery_end:
            self._recovery_end = self._sent
            self._window = self._threshold = max(self._window / 2, 2)
        self._fill()
