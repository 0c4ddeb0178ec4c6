"""Following a peer to another address, once it has shown that it is there (RFC 9000, 8.2 and 9)."""

import hashlib
from typing import TYPE_CHECKING, Any

from aioucx.engine import trust
from aioucx.engine.context import Context
from aioucx.engine.timers import Timer
from aioucx.transport.link import Address, format_address

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection

LIFETIME = 3.0  # seconds for which a challenge may be answered: the RFC's, for an unknown path
SILENT_TIMEOUTS = 3  # probe time-outs for which the old address must stay silent
LEAST_SILENCE = 0.1  # seconds; a busy loop may take nearly that long to answer
ASKS = 10  # challenges to the old address in that time, so that loss does not pass for silence


class Migration:
    """It exists from the first datagram of a stranger until the connection moves, or stays.

    Each address is challenged with a keyed hash of itself. So nothing is kept for one until it has
    answered, and no number of strangers can crowd the peer out. A challenge is a bare header, and
    each needs a datagram of its own, so that nothing is amplified.
    """

    __slots__ = (
        "_answered_at",
        "_asks",
        "_candidate",
        "_challenged",
        "_challenged_at",
        "_connection",
        "_context",
        "_secret",
        "_started_at",
        "_timer",
    )

    def __init__(self, context: Context, connection: "Connection", now: float) -> None:
        self._context = context
        self._connection = connection
        self._secret = context.random_bytes(32)
        self._started_at = self._challenged_at = self._answered_at = now
        self._challenged: Address | None = None
        self._candidate: tuple[Address, Any, int] | None = None  # with its source and generation
        self._asks = 0
        self._timer = Timer(self._handle_timer)
        context.timers.arm(self._timer, now + LIFETIME)
        self._challenge(connection.address, connection.route.source)

    @property
    def is_answered(self) -> bool:
        """Whether another address has answered, so that the verdict is near."""
        return self._candidate is not None

    def handle_stranger(
        self, echo: int, generation: int, address: Address, source: Any, now: float
    ) -> None:
        """Take a datagram from another address. `echo` is the challenge that it answers, or 0."""
        if self._candidate is not None:
            return
        timeout = self._connection.path.rtt.probe_timeout
        if echo == self._number(address):
            if self._allows(address, self._context.driver.identify(address, source)):
                self._candidate, self._answered_at = (address, source, generation), now
                self._ask_old(now)
        elif address != self._challenged or now >= self._challenged_at + timeout:
            self._challenged, self._challenged_at = address, now
            self._challenge(address, source)

    def cancel(self) -> None:
        self._timer.cancel()
        self._connection.migration = None

    def _allows(self, address: Address, origin: trust.Origin) -> bool:
        tls = self._connection.tls
        credentials = None if tls is None else tls.credentials
        if trust.allows(origin, credentials, self._context.config):
            return True
        cause = trust.explain(f"its new address {format_address(address)}", origin, credentials)
        self._connection.log("warning", trust.REFUSED_STRANGER, cause=cause)
        return False

    def _number(self, address: Address) -> int:
        digest = hashlib.blake2s(repr(address).encode(), key=self._secret, digest_size=4).digest()
        return int.from_bytes(digest) or 1  # 0 is no echo

    def _challenge(self, address: Address, source: Any) -> None:
        self._connection.challenge(self._number(address), address, source)

    def _ask_old(self, now: float) -> None:
        """Counting challenges, not time, forgives our own stalls."""
        connection = self._connection
        self._asks += 1
        self._challenge(connection.address, connection.route.source)
        silence = max(SILENT_TIMEOUTS * connection.path.rtt.probe_timeout, LEAST_SILENCE)
        self._context.timers.arm(self._timer, now + silence / ASKS)

    def _handle_timer(self, now: float) -> None:
        connection = self._connection
        if self._candidate is None or connection.heard_at >= self._answered_at:
            self.cancel()
        elif self._asks < ASKS:
            self._ask_old(now)
        else:
            self.cancel()
            self._follow(*self._candidate, now)

    def _follow(self, address: Address, source: Any, generation: int, now: float) -> None:
        """Go on at the address where the peer has answered, in its epoch if that is a later one."""
        connection, old_name = self._connection, self._connection.name
        if (address, connection.peer.connection_id) in self._context.by_peer:
            return  # no honest peer uses an id twice
        origin = self._context.driver.identify(address, source)  # the port may have changed hands
        if not self._allows(address, origin):
            return
        connection.is_ours &= origin is trust.Origin.OURS
        route = self._context.link.route(address, source)
        connection.path.neighbour.handle_move(route, now)
        connection.relocate(route, self._answered_at - self._started_at, now)
        if connection.port_check is not None:
            connection.port_check.cancel()
        connection.log("info", "moved", previous=old_name)
        connection.resets.follow(generation)
        if connection.resets.waiting:
            connection.resets.repeat_now(now)
        else:
            connection.epoch.send_stream.ping(now)  # its answer tells what went to the old address
