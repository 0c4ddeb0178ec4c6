"""Eager or rendezvous: the lower envelope of their cost lines, as a table of size ranges."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

from aioucx.config import Config
from aioucx.transport.path import Path
from aioucx.wire.datagrams import HEADER_SIZE
from aioucx.wire.frames import FRAME_SIZE, MAX_BODY

SEND_FIRST_SIZE = 64 * 1024  # both sides may send this much before either receives
JUMBO_DATAGRAM = 16 * 1024  # from this size on a datagram travels alone, not in a train

# Seconds and bytes a second: eager's overhead and bandwidth, then rendezvous's. The key says
# whether the peer is on this host, and whether datagrams are jumbo. `aioucx calibrate` fits them.
DEFAULT_LINES = {
    (True, True): (57e-6, 1.85e9, 128e-6, 2.01e9),
    (True, False): (99.7e-6, 1.29e9, 159e-6, 1.39e9),
    (False, True): (80.5e-6, 1.82e9, 140e-6, 2.01e9),
    (False, False): (85.8e-6, 1.36e9, 165e-6, 1.48e9),
}


@dataclass(frozen=True)
class ProtocolRange:
    """One row of `Endpoint.protocol_table()`."""

    start: int
    """The smallest size in the range, in bytes."""
    stop: int | None
    """The largest, or `None` in the last row."""
    protocol: str
    """`"eager-single"`, `"eager-multi"` or `"rendezvous"`."""
    reason: str
    """What set `start`."""


@dataclass(frozen=True)
class Selection:
    """The table for one peer."""

    ranges: tuple[ProtocolRange, ...]
    round_trip: float

    @cached_property
    def inline_end(self) -> int:
        """The first size that is not sent as one eager frame."""
        first_rendezvous = next(row.start for row in self.ranges if row.protocol == "rendezvous")
        return min(first_rendezvous, MAX_BODY + 1)

    def is_rendezvous(self, size: int) -> bool:
        for row in self.ranges:
            if row.stop is None or size <= row.stop:
                break
        return row.protocol == "rendezvous"


@lru_cache(16)  # so that endpoints share the number
def largest_eager(recv_budget: int) -> int:
    """The largest eager message that a worker takes."""
    return max(recv_budget // 16, SEND_FIRST_SIZE)


def counted_round_trip(path: Path) -> float:
    """What `select` is to count. It is rounded, so that peers share tables."""
    return 2.0 ** math.floor(math.log2(path.rtt.least)) if path.is_long else 0.0


@lru_cache(64)
def select(
    config: Config, same_host: bool, datagram_size: int, max_eager: int, round_trip: float = 0.0
) -> Selection:
    """The table for a peer. Peers that are alike share one. A short `round_trip` counts as 0."""
    threshold = config.rndv_threshold(same_host)
    if threshold is None:
        switches = _envelope(config, same_host, datagram_size >= JUMBO_DATAGRAM, round_trip)
    else:
        switches = [(threshold, True, "rndv_thresh")]
    single_end = datagram_size - HEADER_SIZE - FRAME_SIZE + 1
    switches = [
        (0, False, "the smallest size"),
        *(switch for switch in switches if switch[0] <= max_eager),
        (max_eager + 1, True, "the peer's largest eager message"),
    ]
    starts: list[tuple[int, str, str]] = []
    for size in sorted({int(size) for size, _, _ in switches} | {single_end}):
        start, rendezvous, reason = [switch for switch in switches if switch[0] <= size][-1]
        eager = "eager-single" if size < single_end else "eager-multi"
        protocol = "rendezvous" if rendezvous else eager
        if not starts or starts[-1][1] != protocol:
            starts.append((size, protocol, reason if start == size else "the datagram size"))
    stops = [*(start - 1 for start, _, _ in starts[1:]), None]
    return Selection(
        tuple(
            ProtocolRange(start, stop, protocol, reason)
            for (start, protocol, reason), stop in zip(starts, stops, strict=True)
        ),
        round_trip,
    )


def _envelope(
    config: Config, same_host: bool, jumbo: bool, round_trip: float
) -> list[tuple[float, bool, str]]:
    """The sizes at which the cheaper protocol changes, each with whether it is rendezvous."""
    given = (
        config.eager_overhead,
        config.eager_bandwidth,
        config.rndv_overhead,
        config.rndv_bandwidth,
    )
    eager_overhead, eager_bandwidth, rndv_overhead, rndv_bandwidth = (
        default if value == "auto" else value
        for value, default in zip(given, DEFAULT_LINES[same_host, jumbo], strict=True)
    )
    rndv_overhead += 2 * round_trip  # for the RTR, and for the ACK of the last chunk
    tilt = 1 - config.rndv_perf_diff / 100
    penalty = tilt * rndv_overhead - eager_overhead  # of rendezvous, for each message
    saving = 1 / eager_bandwidth - tilt / rndv_bandwidth  # and for each byte
    least = SEND_FIRST_SIZE + 1
    switches: list[tuple[float, bool, str]] = []
    if penalty <= saving * least:
        switches.append((least, True, "both sides may send 64 KiB first"))
    if saving and least < (crossover := penalty / saving) < 2**64:
        switches.append((math.ceil(crossover), saving > 0, "the cost lines"))
    return switches
