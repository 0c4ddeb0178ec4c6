"""All that a connection knows of the way to its peer."""

from aioucx.transport.congestion import Congestion
from aioucx.transport.link import Route
from aioucx.transport.path_size import PathSize
from aioucx.transport.rtt import RoundTrip


class Path:
    """The peer's address, and what was learnt by sending there. It outlives an epoch."""

    __slots__ = ("congestion", "mtu", "route", "rtt")

    def __init__(self, route: Route, rtt: float, max_datagram: int) -> None:
        self.route = route
        self.rtt = RoundTrip(rtt)
        self.mtu = PathSize(max_datagram, route.overhead)
        self.congestion = Congestion(self.rtt)

    def restart(self) -> None:
        """A new epoch numbers its datagrams anew, so what rests on the old PSNs must go."""
        self.mtu.probe_psn = None
        self.congestion = Congestion(self.rtt)
