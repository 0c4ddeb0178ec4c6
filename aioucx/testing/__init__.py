"""Tools for testing programs on a faulty network."""

from aioucx.testing.relay import Datagram, Direction, Relay, RelayStats

__all__ = ["Datagram", "Direction", "Relay", "RelayStats"]
