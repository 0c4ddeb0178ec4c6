"""How one direction of a connection ends, or both, and whether that lost anything."""

import math
from typing import TYPE_CHECKING

from aioucx.engine.state import CLOSING, State, Trigger
from aioucx.engine.timers import Timers
from aioucx.errors import EndpointClosedError, Error, PeerTimeoutError
from aioucx.transport.rtt import NEVER
from aioucx.wire import frames

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection

LINGER_PROBES = 128  # probe time-outs for the last ACK: with back-off, seven tries
MAX_LINGER = 2.0  # seconds
CUT_SHORT = "closed the endpoint before it had sent everything"
_UNFLUSHED = (State.STOPPED, State.FLUSHING)


class Closing:
    """A close flushes for as long as that makes progress. Then it lingers for the last ACKs.

    Attributes:
        fault: What our end marker says went wrong. It is empty if the end is clean.
        flushed: Whether it has ended in good order, with all that was sent acknowledged.
    """

    __slots__ = (
        "_connection",
        "_earlier_loss",
        "_grace",
        "_progress",
        "_sending_ended",
        "_stalls_at",
        "_timeout",
        "_timers",
        "_wants_eof",
        "fault",
        "flushed",
    )

    def __init__(self, connection: "Connection", timers: Timers, timeout: float) -> None:
        self.fault = ""
        self.flushed = False
        self._connection = connection
        self._timers = timers
        self._timeout = timeout
        self._sending_ended: Error | None = None  # this and the next outlast a reset
        self._wants_eof = False
        self._earlier_loss: Error | None = None  # a reset that took unacknowledged data with it
        self._grace = math.inf  # seconds without progress, if fewer than `timeout`
        self._stalls_at = math.inf  # on the protocol clock
        self._progress: float | None = math.inf  # as last seen; `None` while it lingers

    @property
    def deadline(self) -> float:
        return self._timers.real_time(self._stalls_at)

    def closed_here(self) -> Error:
        connection = self._connection
        return connection.ending(
            EndpointClosedError(f"the endpoint to {connection.name} is closed")
        )

    def end_sending(self, why: str) -> None:
        connection = self._connection
        if self._sending_ended is None and connection.cause is None:
            self._sending_ended = connection.ending(EndpointClosedError(why))
            connection.session.end_sending(self._sending_ended)

    def request_eof(self) -> None:
        if not self._wants_eof and self._connection.cause is None:
            self._wants_eof = True
            self._connection.session.outbox.write_control(frames.SHUTDOWN)

    def stop(self, trigger: Trigger, fault: str = "") -> None:
        """Take no more work, and tell the peer."""
        connection, error = self._connection, self.closed_here()
        if connection.cause is None:
            self._earlier_loss = connection.resets.untold_loss
            connection.cause, connection.unreported_reset = error, None
            connection.session.stop(error, fault)
        connection.change_state(trigger)

    def start(self, grace: float, fault: str) -> None:
        """Our program closes, perhaps not for the first time."""
        connection, error = self._connection, self.closed_here()
        connection.session.receiver.discard(error)
        if connection.ended:
            return
        if connection.state not in CLOSING:
            self.fault = fault
            self.stop(Trigger.CLOSE, fault)
        if grace < self._grace:
            self._grace = grace
            if connection.state is State.FLUSHING:
                self._progress = math.inf  # so that the deadline is set anew
            if connection.session.withdraw_pending(error):
                self.fault = self.fault or fault or CUT_SHORT
            connection.copy_borrowed_buffers()
        connection.wake()

    def handle_peer_end(self, error: Error) -> None:
        connection = self._connection
        connection.cause = connection.cause or error
        connection.change_state(Trigger.PEER_END)
        connection.session.receiver.finish(error)
        connection.epoch.receive_stream.ack_soon()

    def leave_epoch(self, error: Error) -> None:
        connection = self._connection
        if connection.state in _UNFLUSHED and not connection.session.is_flushed:
            self._earlier_loss = error

    def enter_epoch(self) -> None:
        """Tell the peer again what the last epoch had told it."""
        session = self._connection.session
        if self._sending_ended is not None:
            session.end_sending(self._sending_ended)
        if self._wants_eof:
            session.outbox.write_control(frames.SHUTDOWN)
        if self._connection.state in _UNFLUSHED:
            self._progress = math.inf
            session.stop(self.closed_here(), self.fault)

    def before_transmit(self, now: float) -> None:
        """Write the end marker if its time has come, and put the deadline off after progress."""
        connection, session = self._connection, self._connection.session
        if connection.state is State.FLUSHING and session.is_flushed:
            connection.change_state(Trigger.FLUSHED)
            session.write_end(self.fault)
        progress, seconds = None, min(LINGER_PROBES * connection.path.rtt.probe_timeout, MAX_LINGER)
        if connection.state is State.FLUSHING:
            progress = connection.progress
            seconds = min(self._timeout, self._grace)
        if progress != self._progress:
            self._progress, self._stalls_at = progress, self._timers.clock(now) + seconds

    def after_transmit(self, now: float) -> None:
        """End the connection if it has lingered enough."""
        connection = self._connection
        if self._progress is None and (connection.session.is_flushed or now >= self.deadline):
            if connection.epoch.receive_stream.ack_at != NEVER:  # for what crossed our end marker
                connection.epoch.emitter.send_ack()
            connection.fail(self.closed_here())

    def handle_timer(self, now: float) -> None:
        if now >= self.deadline:
            limit = "close_timeout" if self._timeout <= self._grace else f"{self._grace:g} s"
            problem = f"{self._connection.name} accepted no data for {limit}"
            error = PeerTimeoutError(f"{problem}, so some messages may not have arrived")
            self._connection.fail(error)

    def judge(self, error: Error) -> Error:
        """The connection ends with this error. Note what is lost, and return the end's cause."""
        connection, session = self._connection, self._connection.session
        match connection.state:
            case State.END_SENT | State.BOTH_ENDED:
                lost = False
            case State.PEER_ENDED:
                lost, error = session.holds_accepted, connection.cause or error
            case State.STOPPED | State.FLUSHING:
                lost = not session.is_flushed
            case _:
                lost = session.holds_accepted
        connection.loss = error if lost else self._earlier_loss or connection.resets.untold_loss
        cause = error if lost else connection.cause or error
        self.flushed = session.is_flushed and isinstance(cause, EndpointClosedError)
        return cause
