"""The protocol layer of one epoch: puts the parts together, and hands each frame to its part."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from aioucx.config import Config
from aioucx.errors import EndpointClosedError, Error, PeerLostError
from aioucx.protocol.credit import CreditPool, PooledReceiveCredit, PooledSendCredit
from aioucx.protocol.detached import DetachedSends
from aioucx.protocol.flow import ReceiveCredit, SendCredit, unexpected_frame
from aioucx.protocol.matching.matcher import Matcher
from aioucx.protocol.operations import Flush, Operation, PendingWork, Stage
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.receiver import Receiver
from aioucx.protocol.rma_initiator import Initiator
from aioucx.protocol.rma_target import Mapping, Target
from aioucx.protocol.sender import Sender
from aioucx.protocol.upcalls import Upcalls
from aioucx.protocol.window import WindowReceiveCredit, WindowSendCredit
from aioucx.wire import frames
from aioucx.wire.handshake import pack_reason, unpack_reason


@dataclass(frozen=True)
class Domain:
    """What all of a worker's sessions share."""

    config: Config
    pool: CreditPool
    matcher: Matcher
    mappings: dict[bytes, Mapping]
    clock: Callable[[], float]
    detached: DetachedSends = field(default_factory=DetachedSends)


class Session:
    """Everything above the ordered stream that a reset throws away."""

    __slots__ = (
        "_acked_up_to_eof",
        "_connection",
        "_flushes",
        "_initiator",
        "_mappings",
        "_pending",
        "_target",
        "eof",
        "outbox",
        "reader",
        "receiver",
        "refusal",
        "send_credit",
        "sender",
    )

    def __init__(self, domain: Domain, connection: Upcalls, outbox: Outbox) -> None:
        config, peer, counters = domain.config, connection.peer, connection.counters
        self.outbox = outbox
        self.send_credit: SendCredit
        if peer.flow_control == "credit":
            self.send_credit = PooledSendCredit(outbox)
        else:
            size = peer.fc_wnd_size if peer.flow_control == "window" else None
            self.send_credit = WindowSendCredit(outbox, size, config, counters)
        credit: ReceiveCredit
        if config.flow_control == "credit":
            credit = PooledReceiveCredit(domain.pool, outbox)
        else:
            credit = WindowReceiveCredit(domain.pool, outbox, self.send_credit, config, counters)
        self._pending = PendingWork()
        self.sender = Sender(
            outbox,
            self.send_credit,
            self._pending,
            connection.selection,
            counters,
            domain.detached,
            domain.clock,
        )
        self.receiver = Receiver(credit, outbox, self, domain.matcher, connection)
        self.reader = self.receiver.reader
        self.refusal: Error | None = None  # why no new access is taken
        self.eof: dict[Operation, None] | None = None  # while ours is due: those that wait for it
        self._acked_up_to_eof = False  # it travels as a message, but is none that could be lost
        self._initiator: Initiator | None = None  # most endpoints never access memory
        self._target: Target | None = None
        self._mappings = domain.mappings
        self._connection = connection
        self._flushes: dict[Flush, None] | None = None

    @property
    def initiator(self) -> Initiator:
        if self._initiator is None:
            self._initiator = Initiator(self.outbox, self._pending, self._connection.name)
        return self._initiator

    @property
    def target(self) -> Target:
        if self._target is None:
            copy_borrowed_buffers = self._connection.copy_borrowed_buffers
            self._target = Target(self._mappings, self.outbox, copy_borrowed_buffers)
        return self._target

    @property
    def is_flushed(self) -> bool:
        """Whether all outgoing work is over."""
        return self.outbox.is_flushed and not (self._pending.open or self.holds_accepted)

    @property
    def holds_accepted(self) -> bool:
        """Whether the peer may lack a message whose `send` has returned."""
        refusable = self.send_credit.oldest_untaken is not None
        acked = self._acked_up_to_eof or self.outbox.messages_acked
        return refusable or self.sender.holds_copies or not acked

    def measure_progress(self, beyond_gap: int) -> int:
        """A number that changes while the peer takes what we send.

        `beyond_gap` grows with what has arrived but cannot be acknowledged yet.
        """
        if (untaken := self.send_credit.oldest_untaken) is not None:
            return -untaken
        fetched = 0 if self._initiator is None else self._initiator.received
        return self.outbox.acked + beyond_gap + fetched

    def flush(self) -> Operation:
        return self._start_flush(self._flush_stages())

    def drain(self) -> Operation:
        """Done at once if everything has left, and else when the peer has the eager messages."""
        return self._start_flush(self._drain_stages())

    def forget(self, operation: Operation) -> None:
        """Nobody waits for this flush, drain or EOF any more."""
        if isinstance(operation, Flush):
            self._drop_flush(operation)
            for watched in (self._pending, self.sender.copies, self.send_credit, self.outbox):
                if watched is not None:
                    watched.forget(operation.advance)
        elif self.eof is not None:
            self.eof.pop(operation, None)

    def stop(self, error: Error, fault: str) -> None:
        """Take no more work, and tell the peer that we receive no more."""
        self.receiver.discard(error)
        self.refusal = self.refusal or error
        self.sender.refuse_new(error)
        self.outbox.write_control(frames.STOP, 0, pack_reason(fault))
        Flush(self._flush_stages(), lambda _: self._connection.wake()).advance()

    def withdraw_pending(self, error: Error) -> bool:
        """End the sends that have not returned. Say whether the peer will lack any of them."""
        if incomplete := self.sender.withdraw_pending(error):
            self._finish_eof(error)  # it would tell the peer that it has them all
        return incomplete

    def end_sending(self, error: Error) -> None:
        """Refuse new messages, and put an EOF behind those that were given."""
        self.sender.refuse_new(error)
        self.eof = {}
        self._connection.wake()

    def poll_eof(self) -> bool:
        """Write the EOF that is due if no message can follow it any more, and say so."""
        if self.sender.waiting or self.send_credit.oldest_untaken is not None:
            return False
        self.outbox.after_ack(self._handle_acked_up_to_eof)
        self.outbox.write_message(frames.FRAME.pack(frames.EOF, 0, 0))
        self._finish_eof(None)
        return True

    def watch_eof(self) -> Operation:
        """An operation that is done when no EOF is due."""
        watcher = Operation()
        if self.eof is None:
            watcher.finish()
        else:
            self.eof[watcher] = None
        return watcher

    def eof_error(self) -> Error:
        connection = self._connection
        return connection.ending(EndpointClosedError(f"{connection.name} has finished sending"))

    def write_end(self, fault: str) -> None:
        if self.eof is not None:  # it was asked for before the close, so it stands
            self.poll_eof()
        body = pack_reason(fault)
        self.outbox.write_message(frames.FRAME.pack(frames.END, len(body), 0) + body)
        self.outbox.urgent = True
        self.outbox.after_ack(self._connection.wake)

    def handle_frame(self, code: int, word: int, body: bytearray, serial: int) -> None:
        match code & frames.KIND_MASK:
            case frames.EAGER:
                self.receiver.handle_eager(code, word, body, serial)
                if code & frames.CHANNEL_MASK == frames.AM_CHANNEL:
                    self._connection.handle_active_message()
            case frames.RTS:
                self.receiver.handle_rts(code, word, body, serial)
                if code & frames.CHANNEL_MASK == frames.AM_CHANNEL:
                    self._connection.handle_active_message()
            case frames.RTR | frames.DECLINE as kind:
                if code & frames.SLOT:
                    self.send_credit.handle_frame(code, word)
                self.sender.handle_answer(word, wanted=kind == frames.RTR)
            case frames.GRANT | frames.RECALL | frames.TAKEN | frames.RNR_NAK | frames.PURE_GRANT:
                self.send_credit.handle_frame(code, word)
            case frames.RETURN | frames.RESUME:
                self.receiver.credit.handle_frame(code, word)
            case frames.BLOCKED:
                self.receiver.credit.handle_demand(word, self._connection.has_long_path)
            case frames.HOLD:
                if self.sender.handle_hold(word):
                    self._connection.copy_borrowed_buffers()
            case frames.WITHDRAW:
                self.receiver.handle_withdraw(word)
            case frames.COMMIT:
                self.receiver.handle_commit(word)
            case frames.RMA_REQUEST:
                self.target.handle_request(word, body)
            case frames.RMA_REPLY:
                self.initiator.handle_reply(word, body)
            case frames.STOP:
                self._handle_stop(self._peers_end(body))
            case frames.EOF:
                self.receiver.handle_eof(self.eof_error())
            case frames.SHUTDOWN:
                self._connection.handle_shutdown()
            case frames.END:
                self._connection.handle_end(self._peers_end(body))
            case _:
                raise unexpected_frame(code)

    def handle_chunk(self, kind: int, transfer_id: int, data: memoryview) -> None:
        self._connection.counters.count_arrived(len(data))
        if kind == frames.CHUNK:
            self.receiver.handle_chunk(transfer_id, data)
        elif kind == frames.PUT_CHUNK:
            self.target.handle_chunk(transfer_id, data)
        else:
            self.initiator.handle_chunk(transfer_id, data)

    def fail(self, error: Error) -> None:
        """End every operation and let go of every buffer. What is whole stays readable."""
        self.refusal = error
        self._finish_eof(error)
        self.sender.fail(error)
        if self._initiator is not None:
            self._initiator.fail(error)
        if self._target is not None:
            self._target.close()
        self._fail_flushes(error)
        self.receiver.finish(error)
        self.outbox.clear()

    def _handle_acked_up_to_eof(self) -> None:
        self._acked_up_to_eof = True

    def _finish_eof(self, error: Error | None) -> None:
        watchers, self.eof = self.eof or {}, None
        for watcher in watchers:
            watcher.finish(error)

    def _peers_end(self, fault: bytearray) -> Error:
        """What the body of a STOP or an END says."""
        connection = self._connection
        if fault:
            reason = unpack_reason(bytes(fault))
            return connection.ending(PeerLostError(f"{connection.name} {reason}"))
        return connection.ending(EndpointClosedError(f"{connection.name} closed the endpoint"))

    def _handle_stop(self, error: Error) -> None:
        self.refusal = self.refusal or error
        if self.sender.unmatched:
            self._fail_flushes(error)
        self.sender.fail_unmatched(error)

    def _flush_stages(self) -> Iterator[Stage]:
        yield self._pending.after_open_work
        yield self.send_credit.after_taken
        yield self.outbox.after_ack

    def _drain_stages(self) -> Iterator[Stage]:
        while self.send_credit.paused and self.send_credit.oldest_untaken is not None:
            yield self.send_credit.after_taken
        if self.outbox.backlog:
            if self.sender.copies is not None:
                yield self.sender.copies.after_open_work
            yield self.outbox.after_ack

    def _start_flush(self, stages: Iterator[Stage]) -> Operation:
        flush = Flush(stages, self._finish_flush)
        self._flushes = self._flushes or {}
        self._flushes[flush] = None
        flush.advance()
        return flush

    def _finish_flush(self, flush: Flush) -> None:
        self._drop_flush(flush)
        flush.finish()

    def _drop_flush(self, flush: Flush) -> None:
        if self._flushes is not None:
            self._flushes.pop(flush, None)
            self._flushes = self._flushes or None

    def _fail_flushes(self, error: Error) -> None:
        while self._flushes:
            self._flushes.popitem()[0].finish(error)
