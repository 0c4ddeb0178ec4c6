"""Resets: starting a connection's next epoch, or following the peer into it."""

import math
from typing import TYPE_CHECKING

from aioucx.engine.context import Context
from aioucx.errors import EndpointResetError, Error
from aioucx.protocol.operations import Operation
from aioucx.wire import datagrams
from aioucx.wire.datagrams import HALF_WRAP, WRAP

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection


class Resets:
    """Those of one connection.

    Attributes:
        waiting: Our own, until the peer has joined the new epoch. No data leaves meanwhile.
    """

    __slots__ = ("_connection", "_context", "_lost_messages", "_repeat_at", "_tries", "waiting")

    def __init__(self, context: Context, connection: "Connection") -> None:
        self.waiting: tuple[Operation, ...] = ()
        self._context = context
        self._connection = connection
        self._lost_messages = False  # the peer's last reset took some that `send` had accepted
        self._repeat_at = math.inf
        self._tries = 0

    @property
    def untold_loss(self) -> Error | None:
        """A reset that lost messages, and that the application has not heard of."""
        return self._connection.unreported_reset if self._lost_messages else None

    def start(self, now: float) -> Operation:
        connection, reset = self._connection, Operation()
        error = EndpointResetError(f"the endpoint to {connection.name} was reset")
        connection.replace_epoch((connection.generation + 1) & WRAP, error)
        connection.unreported_reset = None
        if connection.tls is not None:
            connection.tls.handle_own_reset()
        self.waiting += (reset,)
        self.repeat_now(now)
        return reset

    def follow(self, generation: int) -> bool:
        """Join the peer's epoch if that is a later one, and say whether we did."""
        connection = self._connection
        is_later = 0 < (generation - connection.generation) & WRAP < HALF_WRAP
        if not is_later or connection.peer_has_ended:
            return False
        if connection.tls is not None and not connection.tls.may_follow_reset:
            return False
        error = EndpointResetError(f"{connection.name} reset the endpoint")
        self._lost_messages = connection.session.holds_accepted or self.untold_loss is not None
        receiver = connection.session.receiver
        connection.replace_epoch(generation, error)
        connection.unreported_reset = None
        if connection.cause is None:
            connection.unreported_reset = error
            self._context.lifecycle.handle_peer_reset(connection, receiver.dropped)
        return True

    def repeat_now(self, now: float) -> None:
        self._repeat_at, self._tries = now, 0

    def transmit(self, now: float) -> float:
        """Send the RESET if it is due, and return when it is due next."""
        if now >= self._repeat_at:
            self._connection.epoch.emitter.send(datagrams.RESET)
            self._repeat_at = now + self._connection.path.rtt.backed_off(self._tries)
            self._tries += 1
        return self._repeat_at

    def finish(self, error: Error | None) -> None:
        """The peer has joined, or the connection has ended."""
        waiting, self.waiting = self.waiting, ()
        for reset in waiting:
            reset.finish(error)
