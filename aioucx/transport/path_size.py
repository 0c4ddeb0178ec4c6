"""Path MTU probing (RFC 8899), with data as the probes.

A padded probe would use up the lease and carry nothing. A lost data probe costs only its
retransmission, in pieces.
"""

import math

from aioucx.wire.datagrams import BASE_SIZE

PLATEAUS = (9000, 1500, 1450, 1400, 1350, 1280)  # IP packet sizes that paths commonly stop at
MAX_PROBES = 3  # losses in a row before a size is given up
RETRY_INTERVAL = 60.0  # seconds until a size that was given up is tried again


class PathSize:
    """The largest datagram known to pass, and the search for a larger one."""

    __slots__ = (
        "_ceiling",
        "_failures",
        "_limit",
        "_overhead",
        "_probe_size",
        "_retry_at",
        "probe_psn",
        "size",
    )

    def __init__(self, limit: int, overhead: int) -> None:
        self.size = BASE_SIZE
        self.probe_psn: int | None = None
        self._limit = self._ceiling = limit
        self._overhead = overhead
        self._probe_size = 0
        self._failures = 0
        self._retry_at = math.inf

    def candidate(self, now: float) -> int:
        """The largest size worth trying now."""
        if now > self._retry_at:
            self._ceiling, self._retry_at = self._limit, math.inf
        return self._ceiling if self.probe_psn is None else self.size

    def handle_probe_sent(self, psn: int, size: int) -> None:
        self.probe_psn, self._probe_size = psn, size

    def handle_probe_acked(self) -> None:
        self.size, self.probe_psn, self._failures = self._probe_size, None, 0

    def handle_probe_lost(self, now: float) -> None:
        self.probe_psn = None
        self._failures += 1
        if self._failures >= MAX_PROBES:
            sizes = (mtu - self._overhead for mtu in PLATEAUS)
            below = next((size for size in sizes if size < self._probe_size), BASE_SIZE)
            self._lower_ceiling(max(below, self.size), now)

    def handle_black_hole(self) -> None:
        """Datagrams of the known size keep vanishing: start the search over."""
        self.size = BASE_SIZE

    def handle_too_big(self, mtu: int, now: float) -> None:
        """The network itself named its limit."""
        self._lower_ceiling(min(max(mtu - self._overhead, BASE_SIZE), self._ceiling), now)
        self.size = min(self.size, self._ceiling)

    def restart(self, mtu: int, overhead: int) -> None:
        """Search another path, whose first link has this MTU."""
        self.size, self.probe_psn, self._overhead = BASE_SIZE, None, overhead
        self._ceiling = self._limit = min(self._limit, max(mtu - overhead, BASE_SIZE))

    def _lower_ceiling(self, ceiling: int, now: float) -> None:
        self._ceiling, self._failures, self._retry_at = ceiling, 0, now + RETRY_INTERVAL
