"""What all the connections to one socket know of the way there."""

from aioucx.transport.link import Route
from aioucx.transport.rtt import MAX_ACK_DELAY

CALM_TIME = 10.0  # seconds without a loss, after which a path counts as clean again
PROBES = 4  # that the connections may send together in one probe time-out
PROBES_PER_LOSS = 16  # more, for each loss that is found
MAX_PROBES = 256
LONGEST_WAIT = 0.1  # seconds, to which that time-out backs off while all are used and find nothing


class Neighbour:
    """They share a socket and a process, so if one's ACK is late, so are the others'.

    A few probes tell whether that is loss or a queue. Thousands would only lengthen the queue.

    Attributes:
        calm_at: Until then the path counts as lossy: bundles are small, and ACKs prompt.
        moved_to: Where one of them has followed its peer, at `moved_at`.
    """

    __slots__ = ("_interval", "_probes", "_renew_at", "calm_at", "moved_at", "moved_to")

    def __init__(self) -> None:
        self.calm_at = self.moved_at = self._renew_at = self._interval = 0.0
        self.moved_to: Route | None = None
        self._probes = PROBES

    def poll_probe(self, timeout: float, now: float) -> bool:
        """Whether a connection whose ACK is overdue may ask for it now."""
        if now >= self._renew_at:
            in_vain = not self._probes and now < self._renew_at + 2 * self._interval + MAX_ACK_DELAY
            self._interval = max(min(2 * self._interval, LONGEST_WAIT) if in_vain else 0.0, timeout)
            self._probes, self._renew_at = max(self._probes, PROBES), now + self._interval
        if not self._probes:
            return False
        self._probes -= 1
        return True

    def handle_move(self, route: Route, now: float) -> None:
        self.moved_to, self.moved_at = route, now

    def handle_loss(self, now: float) -> None:
        self.calm_at = now + CALM_TIME
        self._probes = min(self._probes + PROBES_PER_LOSS, MAX_PROBES)
