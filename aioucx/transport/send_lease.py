"""The sender's view of its lease, and its manners in asking for one."""

import math

from aioucx.transport.leases import LEASE_TERM

IDLE_TIME = 0.05  # seconds without data after which a sender gives its lease up
FIRST_ASK_DELAY = 0.02  # seconds until a sender that got no lease asks again


class SendLease:
    """How much charge the peer lets us keep in flight.

    Attributes:
        asked: Whether our last datagram wanted more.
        ask_at: When to ask again, in case the answer was lost.
        ask_delay: For how many seconds to wait for an answer.
        contended: Whether the peer's last ACK said that senders wait for quotas.
    """

    __slots__ = ("_asked_at", "ask_at", "ask_delay", "asked", "contended", "size", "used_at")

    def __init__(self) -> None:
        self.size = 0
        self.asked = self.contended = False
        self.ask_at = self._asked_at = 0.0
        self.used_at = -math.inf
        self.ask_delay = FIRST_ASK_DELAY

    def handle_offer(self, size: int, advanced: bool, now: float) -> None:
        """Take the lease named beside an ACK. Without news in the ACK, it may be an old offer."""
        if advanced or (self.asked and size > self.size):
            if size and not self.size:
                # Among many senders the next quota is as far off as this one was.
                waited = now - self._asked_at if self.contended and self.asked else 0.0
                ask_delay = max(self.ask_delay * 3 / 4, 3 * waited, FIRST_ASK_DELAY)
                self.used_at, self.ask_delay = now, min(ask_delay, LEASE_TERM)
            self.size = size

    def handle_sent(self, wants_more: bool, now: float) -> None:
        if wants_more:
            if self.asked and not self.size:
                self.ask_delay = min(2 * self.ask_delay, LEASE_TERM)
            self._asked_at, self.ask_at = now, now + self.ask_delay
        self.used_at, self.asked = now, wants_more

    def give_up(self) -> None:
        self.size, self.asked = 0, False
