"""All that a connection knows of the way to its peer."""

from aioucx.transport.bundler import MAX_BUNDLE
from aioucx.transport.congestion import Congestion
from aioucx.transport.link import Route
from aioucx.transport.long_path import PLAINLY_LONG_RTT, PathGauge
from aioucx.transport.neighbour import Neighbour
from aioucx.transport.path_size import PathSize
from aioucx.transport.reordering import Reordering
from aioucx.transport.rtt import LONG_RTT, RoundTrip
from aioucx.wire.datagrams import BASE_SIZE


class Path:
    """The peer's address, and what was learnt by sending there. It outlives an epoch.

    Attributes:
        reordering: `None` until the path has reordered.
        gauge: `None` until bulk data flows on a path that looks long.
        max_bundle: The most bytes in a bundle.
    """

    __slots__ = (
        "congestion",
        "gauge",
        "max_bundle",
        "mtu",
        "neighbour",
        "reordering",
        "route",
        "rtt",
    )

    def __init__(
        self,
        route: Route,
        rtt: float,
        max_datagram: int,
        neighbour: Neighbour,
    ) -> None:
        self.route = route
        self.neighbour = neighbour
        self.max_bundle = min(max_datagram, MAX_BUNDLE) if route.same_host else BASE_SIZE
        self.rtt = RoundTrip(rtt)
        self.mtu = PathSize(max_datagram, route.overhead)
        self.reordering: Reordering | None = None
        self.gauge: PathGauge | None = None
        self.congestion = Congestion(self.rtt)

    @property
    def is_long(self) -> bool:
        """Whether the round trip is the path's own, and not that of a busy host."""
        return self.rtt.least >= PLAINLY_LONG_RTT or self.is_proven_long

    @property
    def is_proven_long(self) -> bool:
        """A lease needs this to outgrow the socket buffer, where a mistake would drop data."""
        return self.gauge is not None and self.gauge.is_long

    @property
    def reorder_window(self) -> float:
        """For how many seconds a gap may stay open before it counts as a loss."""
        return 0.0 if self.reordering is None else self.reordering.window

    def handle_bulk(self, now: float) -> None:
        """Data flows, either way."""
        if self.rtt.least >= LONG_RTT:
            if self.gauge is None:
                self.gauge = PathGauge(self.rtt)
            self.gauge.handle_bulk(now)

    def handle_loss(self, psn: int, count: int, next_psn: int) -> None:
        """Take `count` losses up to `psn`."""
        if self.congestion.handle_loss(psn, count, next_psn) and self.reordering is not None:
            self.reordering.handle_congestion()

    def handle_spurious_loss(self, psn: int, now: float) -> None:
        """A datagram that counted as lost was only late."""
        if self.reordering is None:
            self.reordering = Reordering(self.rtt)
        self.reordering.handle_spurious_loss(now)
        self.congestion.handle_spurious_loss(psn)

    def move(self, route: Route, neighbour: Neighbour, round_trip: float, next_psn: int) -> None:
        """Nothing that was learnt holds for another host, but all does for another port.

        See RFC 9000, section 9.4.
        """
        if route.address[0] != self.route.address[0]:
            self.rtt.restart(round_trip)
            self.mtu.restart(route.mtu, route.overhead)
            self.congestion.restart(next_psn)
            self.reordering = self.gauge = None
            self.max_bundle = min(self.max_bundle, BASE_SIZE)
        self.route, self.neighbour = route, neighbour

    def restart(self) -> None:
        """A new epoch numbers its datagrams anew, so what rests on the old PSNs must go."""
        self.mtu.probe_psn = None
        self.congestion = Congestion(self.rtt)
