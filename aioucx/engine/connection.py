"""The life of a connection: its epochs, its keepalives and its end."""

import math
from typing import Any

from aioucx.engine.closing import Closing
from aioucx.engine.context import Context
from aioucx.engine.epoch import Epoch
from aioucx.engine.timers import Timer
from aioucx.errors import (
    EndpointClosedError,
    EndpointResetError,
    Error,
    PeerLostError,
    PeerTimeoutError,
)
from aioucx.protocol.operations import Operation
from aioucx.protocol.selection import select
from aioucx.stats import Counters
from aioucx.transport.inflow import AT_ONCE
from aioucx.transport.link import Route, format_address
from aioucx.transport.liveness import STALL, Liveness
from aioucx.transport.path import Path
from aioucx.wire import datagrams
from aioucx.wire.datagrams import HALF_WRAP, WRAP
from aioucx.wire.handshake import Parameters


class Connection:
    """One peer, bound to one address.

    Attributes:
        cause: Why it takes no more work, once that is so.
        loss: Set at the end if the peer may lack data that was given to us.
        news: A reset by the peer that the application has not heard of.
        ended: Whether nothing of the connection is left in the engine.
        end_watchers: Operations to finish then.
        endpoint: For the host to use.
    """

    def __init__(
        self,
        context: Context,
        route: Route,
        local: Parameters,
        peer: Parameters,
        rtt: float,
        now: float,
    ) -> None:
        self.id = local.connection_id
        self.local = local
        self.peer = peer
        self.route = route
        self.address = route.address
        self.name = format_address(route.address)
        self.counters = Counters(int)
        self.generation = 0
        self.cause: Error | None = None
        self.loss: Error | None = None
        self.unreported_reset: Error | None = None
        self._reset_lost_messages = False  # that reset took messages which `send` had accepted
        self.ended = False
        self.end_watchers: set[Operation] = set()
        self.endpoint: Any = None
        size = min(local.max_datagram, peer.max_datagram)
        self.path = Path(route, rtt, size)
        self.selection = select(context.config, route.same_host, size, peer.max_eager)
        self._context = context
        relaxed = context.keepalive_groups[self.address].add(self)
        self._liveness = Liveness(context.config, self.id, relaxed, now)
        self._timer = Timer(self._handle_timer)
        self._closing: Closing | None = None
        self._resets: list[Operation] = []  # ours, until the peer has joined the new epoch
        self._reset_at = math.inf
        self._reset_tries = 0
        self._begin_epoch()
        context.connections[self.id] = context.by_peer[self.address, peer.connection_id] = self
        context.timers.arm(self._timer, self._liveness.deadline)

    @property
    def peer_has_ended(self) -> bool:
        return self.ended or (self._closing is not None and self._closing.peer_ended)

    def reset(self, now: float) -> Operation:
        """Start a new epoch. The operation is done when the peer has joined it."""
        error = EndpointResetError(f"the endpoint to {self.name} was reset")
        self._enter_generation((self.generation + 1) & WRAP, error)
        self._resets.append(reset := Operation())
        self._reset_at, self._reset_tries, self.unreported_reset = now, 0, None
        return reset

    def close(self, deadline: float = math.inf) -> None:
        """Receive no more, flush, and end. With a deadline, only accepted messages are flushed."""
        error = self._closed_here()
        self.session.receiver.discard(error)
        if self.ended:
            return
        if self._closing is None:
            self._closing = Closing()
            self._closing.error = self._untold_loss()
            self.cause, self.unreported_reset = error, None
            self.session.stop(error)
        if deadline < math.inf:
            self._closing.limit_to(deadline)
            self.session.sender.withdraw_pending(error)
            self.copy_borrowed_buffers()
        self.wake()

    def abort(self) -> None:
        error = self._closed_here()
        self.session.receiver.discard(error)
        self.fail(error)

    def fail(self, error: Error, *, tell_peer: bool = True, peer_is_gone: bool = False) -> None:
        """End at once. If a clean end had been reached already, it stands."""
        if self.ended:
            return
        closing, session = self._closing, self.session
        if closing is None:
            lost = session.holds_accepted
        elif closing.end_sent:
            lost = tell_peer = False
        elif closing.peer_ended:
            lost, error, tell_peer = session.holds_accepted, self.cause or error, False
        else:
            lost = not session.is_flushed
        if tell_peer and not peer_is_gone:
            self.epoch.emitter.send(datagrams.ABORT)
        earlier_loss = closing.error if closing and closing.error else self._untold_loss()
        self.loss = error if lost else earlier_loss
        self.cause = error if lost else self.cause or error
        self._context.pool.dismiss()
        self.epoch.end(self.cause)
        self.ended = True
        self._timer.cancel()
        self._finish_resets(self.cause)
        self._context.retire(self, peer_is_gone)
        while self.end_watchers:
            self.end_watchers.pop().finish()

    def handle_data(
        self,
        kind: int,
        psn: int,
        ack: int,
        room: int,
        data: bytearray,
        start: int,
        end: int,
        step: int,
        now: float,
    ) -> None:
        """Take a DATA datagram or train of this epoch."""
        epoch, session = self.epoch, self.session
        self._liveness.heard_at = now
        if session.receiver.stalled:
            session.receiver.revive()
        epoch.outflow.handle_ack(ack, room, now)
        epoch.inflow.handle_data(kind, psn, data, start, end, step, now)
        sending = session.outbox.backlog or session.sender.waiting or epoch.outflow.window.lost
        if sending or self._closing or self._resets:
            self._finish_resets(None)
            self.wake()
        elif now < epoch.inflow.ack_at < self._timer.at:
            self._context.timers.arm(self._timer, epoch.inflow.ack_at)

    def handle_control(
        self, kind: int, psn: int, ack: int, room: int, body: bytearray, now: float
    ) -> None:
        """Take any other datagram of this epoch."""
        self._liveness.heard_at = now
        if kind == datagrams.ABORT:
            self.fail(PeerLostError(f"{self.name} aborted the connection"), tell_peer=False)
            return
        if self.session.receiver.stalled:
            self.session.receiver.revive()
        if kind == datagrams.RESET:
            self.epoch.emitter.send(datagrams.RESET_ACK)
        elif kind != datagrams.RESET_ACK:
            self.epoch.handle_control(kind, psn, ack, room, body, now)
        self._finish_resets(None)
        self.wake()

    def follow_reset(self, generation: int) -> bool:
        """Join the peer's epoch, if that is a later one."""
        if not 0 < (generation - self.generation) & WRAP < HALF_WRAP:
            return False
        if self._closing is not None and self._closing.peer_ended:
            return False
        error = EndpointResetError(f"{self.name} reset the endpoint")
        self._reset_lost_messages = self.session.holds_accepted or self._untold_loss() is not None
        self._enter_generation(generation, error)
        self.unreported_reset = None if self._closing else error
        return True

    def transmit(self, now: float, least: int = 1) -> bool:
        """Send what is due, and say whether that was too much for one call.

        Bytes of the stream wait until `least` of them are ready.
        """
        if self._resets or self._closing or self.cause:
            deadline = self._transmit_in_transition(now)
        else:
            if least == 1:
                self.epoch.outflow.send_lone(now)  # the rest can be done while the peer is at work
            deadline = self.epoch.transmit(now, least)
        if deadline == AT_ONCE:
            self.wake()
            return True
        if deadline < self._timer.at:
            self._context.timers.arm(self._timer, deadline)
        return False

    def wake(self) -> None:
        dirty = self._context.dirty
        if not dirty:
            self._context.host.request_transmit()
        dirty[self] = None

    def watch_closely(self) -> None:
        self._liveness.tighten(self._context.now)
        self._context.timers.arm(self._timer, max(self._liveness.deadline, self._context.now))

    def copy_borrowed_buffers(self) -> None:
        self.epoch.outflow.copy_borrowed_buffers()

    def handle_active_message(self) -> None:
        self._context.host.handle_active_message(self)

    def handle_end(self) -> None:
        """The peer's end marker has come, after all of its messages."""
        error = EndpointClosedError(f"{self.name} closed the endpoint")
        self.cause = self.cause or error
        self._closing = self._closing or Closing()
        self._closing.peer_ended = True
        self.session.receiver.finish(error)
        self.epoch.inflow.ack_soon()

    def log(self, level: str, event: str, **fields: object) -> None:
        epoch = f"{self.id:016x}.{self.generation}"
        self._context.host.log(level, event, peer=self.name, epoch=epoch, **fields)

    def _closed_here(self) -> Error:
        return EndpointClosedError(f"the endpoint to {self.name} is closed")

    def _untold_loss(self) -> Error | None:
        return self.unreported_reset if self._reset_lost_messages else None

    def _begin_epoch(self) -> None:
        self.path.restart()
        self.epoch = Epoch(self._context, self, self.generation, self.path)
        self.session = self.epoch.session

    def _enter_generation(self, generation: int, error: Error) -> None:
        closing = self._closing
        if closing is not None and not (closing.end_sent or self.session.is_flushed):
            closing.error = error
        self.session.receiver.discard(error)
        self.epoch.end(error)
        self.generation = generation
        self._begin_epoch()
        if closing is not None:
            closing.restart()
            self.session.stop(self._closed_here())
        self.log("info", "reset", cause=str(error))
        self.wake()

    def _finish_resets(self, error: Error | None) -> None:
        while self._resets:
            self._resets.pop().finish(error)

    def _transmit_in_transition(self, now: float) -> float:
        if self.ended:
            return math.inf
        closing = self._closing
        if closing is not None:
            self._advance_close(closing, now)
        if not self._resets:
            deadline = self.epoch.transmit(now, 1)
        else:  # data would only be dropped, until the peer has joined
            if now >= self._reset_at:
                self.epoch.emitter.send(datagrams.RESET)
                self._reset_at = now + self.path.rtt.backed_off(self._reset_tries)
                self._reset_tries += 1
            deadline = self._reset_at
        if closing is None:
            return deadline
        if closing.lingering and (self.session.is_flushed or now >= closing.deadline):
            self.fail(self._closed_here())
        return min(deadline, closing.deadline)

    def _advance_close(self, closing: Closing, now: float) -> None:
        if not closing.end_sent and not closing.peer_ended and self.session.is_flushed:
            closing.end_sent = True
            self.session.write_end()
        if closing.end_sent or closing.peer_ended:
            closing.linger(self.path.rtt, now)
        else:
            progress = self.session.measure_progress(self.epoch.outflow.window.beyond_gap)
            closing.watch_flush(progress, self._context.config.close_timeout, now)

    def _handle_timer(self, now: float, late: float) -> None:
        if late > STALL:
            self._liveness.forgive(late, now)
            if self._closing is not None:
                self._closing.forgive(late)
        if self._liveness.has_expired(now):
            silence = f"peer_timeout={self._context.config.peer_timeout:g} s"
            self.fail(PeerTimeoutError(f"{self.name} was silent for {silence}"))
            return
        self.epoch.outflow.handle_timer(now)
        if self._liveness.poll_keepalive(now) and not self._resets:
            self.epoch.outflow.ping(now)
        self.transmit(now)
        # Judged here alone, where a stall of our own has been forgiven.
        if self._closing is not None and now >= self._closing.deadline:
            limit = "a hurried close" if self._closing.is_hurried else "close_timeout"
            problem = f"{self.name} did not take everything within the time of {limit}"
            self.fail(PeerTimeoutError(f"{problem}, so it may lack some of what was sent"))
        self._context.timers.arm(self._timer, self._liveness.deadline)
