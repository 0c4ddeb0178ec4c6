"""Telling a closed port from a firewall or a NAT that refuses for a moment."""

from typing import TYPE_CHECKING

from aioucx.engine.context import Context
from aioucx.engine.timers import Timer
from aioucx.errors import PeerLostError
from aioucx.transport.leases import LEASE_TERM
from aioucx.wire import datagrams

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection

REPEAT_TIME = 0.25  # seconds after a refusal, when the port is tried again
TRIES = 4  # times, as ICMP errors are lost and rationed. Then the next refusal starts anew.


class PortCheck:
    """It exists from an ICMP "port unreachable" until the peer is heard, or the error repeats.

    Only the refusal of a challenge of its own is a repetition: others may have lain in the socket.
    """

    __slots__ = ("_connection", "_context", "_number", "_timer", "_tries", "since")

    def __init__(self, context: Context, connection: "Connection", now: float) -> None:
        self.since = now
        self._context = context
        self._connection = connection
        self._number = int.from_bytes(context.random_bytes(4)) or 1
        self._tries = 0
        self._timer = Timer(self._handle_timer)
        wait = REPEAT_TIME
        if connection.epoch.send_stream.has_lease:  # so a peer that has moved speaks up soon
            wait = min(max(context.config.keepalive, wait), LEASE_TERM)
        context.timers.arm(self._timer, now + wait)

    def handle_refusal(self, kind: int, psn: int, cause: str) -> None:
        """Another datagram was refused. If that settles it, all connections to the port end."""
        connection, migration = self._connection, self._connection.migration
        may_have_moved = migration is not None and (migration.is_answered or self._tries < TRIES)
        if may_have_moved or (kind, psn) != (datagrams.PATH_CHALLENGE, self._number):
            return
        for each in list(self._context.keepalive_groups[connection.peer_socket].members):
            if each.heard_at <= self.since and (each is connection or each.migration is None):
                each.fail(PeerLostError(f"{connection.name} is gone: {cause}"), peer_is_gone=True)

    def cancel(self) -> None:
        self._timer.cancel()
        self._connection.port_check = None

    def _handle_timer(self, now: float) -> None:
        connection = self._connection
        if connection.heard_at > self.since or self._tries == TRIES:
            self.cancel()
            return
        self._tries += 1
        wait = max(REPEAT_TIME, connection.path.rtt.probe_timeout)
        self._context.timers.arm(self._timer, now + wait)
        connection.challenge(self._number, connection.address, connection.route.source)
