"""Tools for testing programs on a faulty network, simulated or real."""

from aioucx.testing.network import Packet
from aioucx.testing.relay import Datagram, Direction, Relay, RelayStats
from aioucx.testing.simulation import Simulation, simulate
from aioucx.testing.watchdog import HangError

__all__ = [
    "Datagram",
    "Direction",
    "HangError",
    "Packet",
    "Relay",
    "RelayStats",
    "Simulation",
    "simulate",
]
