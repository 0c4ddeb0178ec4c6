"""Long paths: proving that a path is one, and how much it holds.

Datagrams on their way take no socket buffer, so a lease may be larger by that much. A busy host
also answers late, but its datagrams do wait in the buffer: the two must not be confused.
"""

import math

from aioucx.transport.rtt import LONG_RTT, RoundTrip

PLAINLY_LONG_RTT = 0.05  # seconds, which few hosts take to answer
PROOFS = 5  # PINGs that must all take that long
RETRY_INTERVAL = 0.25  # seconds after a PING that proved nothing
RATE_ROUNDS = 8  # round trips whose highest delivery rate counts, so that a lull does not
_GOLDEN_RATIO = 0.618  # its multiples spread most evenly


class PathGauge:
    """Times PINGs, once bulk data flows on a path whose least round trip looks long.

    A PING is a proof only if our socket was seen empty `LONG_RTT` after it left, which rules out
    our own loop and our own queue. The PINGs leave at uneven times, so that they do not all meet
    the peer's loop at the start of a long iteration.

    Attributes:
        due_at: When to call `poll_ping`.
    """

    __slots__ = ("_absent", "_next_at", "_ping", "_proofs", "_rtt", "due_at")

    def __init__(self, rtt: RoundTrip) -> None:
        self.due_at = math.inf
        self._rtt = rtt
        self._proofs = 0
        self._next_at = -math.inf
        self._ping: int | None = None
        self._absent = False  # its answer was not in the socket after `LONG_RTT`

    @property
    def is_long(self) -> bool:
        return self._proofs >= PROOFS and self._rtt.least >= LONG_RTT

    def handle_bulk(self, now: float) -> None:
        if self._proofs < PROOFS and now >= self._next_at:
            self.due_at = now + self._proofs * _GOLDEN_RATIO % 1 * self._rtt.least
            self._next_at, self._ping, self._absent = math.inf, None, False

    def poll_ping(self, serial: int, drained: bool, now: float) -> bool:
        """Whether to send the PING with this number. `drained` says that our socket is empty."""
        if self._ping is not None:
            self.due_at, self._absent = math.inf, drained
            return False
        self._ping, self.due_at = serial, now + LONG_RTT
        self._next_at = now + self._rtt.probe_timeout + RETRY_INTERVAL
        return True

    def handle_answer(self, serial: int, now: float) -> None:
        if serial == self._ping and self._absent:
            self._proofs += 1
            self._next_at, self._absent = now, False
            self.handle_bulk(now)


class DeliveryRate:
    """What arrives in one least round trip, in charge."""

    __slots__ = ("_charge", "_rates", "_round_at", "_rtt", "path_charge")

    def __init__(self, rtt: RoundTrip, now: float) -> None:
        self.path_charge = 0
        self._rtt = rtt
        self._round_at = now
        self._charge = 0
        self._rates: list[float] = []

    def handle_arrival(self, charge: int, now: float) -> None:
        self._charge += charge
        if (elapsed := now - self._round_at) >= self._rtt.least and elapsed:
            self._rates = [self._charge / elapsed, *self._rates[: RATE_ROUNDS - 1]]
            self.path_charge = int(max(self._rates) * self._rtt.least)
            self._round_at, self._charge = now, 0
