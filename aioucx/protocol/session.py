"""The protocol layer of one epoch: puts the parts together, and hands each frame to its part."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from aioucx.config import Config
from aioucx.errors import EndpointClosedError, Error
from aioucx.protocol.credit import CreditPool, PooledReceiveCredit, PooledSendCredit
from aioucx.protocol.flow import ReceiveCredit, SendCredit, unexpected_frame
from aioucx.protocol.matching.matcher import Matcher
from aioucx.protocol.operations import Operation, PendingWork
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.reader import FrameReader
from aioucx.protocol.receiver import Receiver
from aioucx.protocol.rma_initiator import Initiator
from aioucx.protocol.rma_target import Mapping, Target
from aioucx.protocol.sender import Sender
from aioucx.protocol.upcalls import Upcalls
from aioucx.protocol.window import WindowReceiveCredit, WindowSendCredit
from aioucx.wire import frames


@dataclass(frozen=True)
class Domain:
    """What all of a worker's sessions share."""

    config: Config
    pool: CreditPool
    matcher: Matcher
    mappings: dict[bytes, Mapping]


class Session:
    """Everything above the ordered stream that a reset throws away."""

    def __init__(self, domain: Domain, connection: Upcalls, outbox: Outbox) -> None:
        config, peer, counters = domain.config, connection.peer, connection.counters
        self.outbox = outbox
        self.reader = FrameReader(self)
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
            outbox, self.send_credit, self._pending, connection.selection, counters
        )
        self.receiver = Receiver(credit, outbox, self.reader, domain.matcher, connection)
        self.initiator = Initiator(outbox, self._pending, connection.name)
        self.handle_messages = self.receiver.handle_messages
        self.refusal: Error | None = None  # why no new access is taken
        self.eof: list[Operation] | None = None  # while ours is due: those that wait for it
        self._acked_up_to_eof = False  # it travels as a message, but is none that could be lost
        self._target = Target(domain.mappings, outbox, connection.copy_borrowed_buffers)
        self._connection = connection
        self._flushes: set[Operation] = set()

    @property
    def is_flushed(self) -> bool:
        """Whether all outgoing work is over."""
        return self.outbox.is_flushed and not (self._pending.open or self.holds_accepted)

    @property
    def holds_accepted(self) -> bool:
        """Whether the peer may lack a message whose `send` has returned."""
        refusable = self.send_credit.oldest_untaken is not None
        acked = self._acked_up_to_eof or self.outbox.messages_acked
        return refusable or bool(self.sender.copies.open) or not acked

    def measure_progress(self, beyond_gap: int) -> int:
        """A number that changes while the peer takes what we send.

        `beyond_gap` counts the datagrams that have arrived but wait for an earlier one.
        """
        if (untaken := self.send_credit.oldest_untaken) is not None:
            return -untaken
        return self.outbox.acked + beyond_gap + self.initiator.received

    def flush(self) -> Operation:
        return self._start_flush(self.after_flush)

    def drain(self) -> Operation:
        """Done at once if everything has left, and else when the peer has the eager messages."""
        return self._start_flush(self._after_drain)

    def after_flush(self, callback: Callable[[], None]) -> None:
        acked = partial(self.outbox.after_ack, callback)
        self._pending.after_open_work(partial(self.send_credit.after_taken, acked))

    def stop(self, error: Error) -> None:
        """Take no more work, and tell the peer that we receive no more."""
        self.receiver.discard(error)
        self.refusal = self.refusal or error
        self.sender.refuse_new(error)
        self.outbox.write_control(frames.STOP)
        self.after_flush(self._connection.wake)

    def end_sending(self, error: Error) -> None:
        """Refuse new messages, and put an EOF behind those that were given."""
        self.sender.refuse_new(error)
        self.eof = []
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
            self.eof.append(watcher)
        return watcher

    def eof_error(self) -> Error:
        return EndpointClosedError(f"{self._connection.name} sends no more")

    def write_end(self) -> None:
        self._finish_eof(None)  # the end marker says that too
        self.outbox.write_message(frames.FRAME.pack(frames.END, 0, 0))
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
            case frames.HOLD:
                if self.sender.handle_hold(word):
                    self._connection.copy_borrowed_buffers()
            case frames.WITHDRAW:
                self.receiver.handle_withdraw(word)
            case frames.RMA_REQUEST:
                self._target.handle_request(word, body)
            case frames.RMA_REPLY:
                if self.initiator.handle_reply(word, body):
                    self._connection.copy_borrowed_buffers()
            case frames.STOP:
                self._handle_stop()
            case frames.EOF:
                self.receiver.handle_eof(self.eof_error())
            case frames.SHUTDOWN:
                self._connection.handle_shutdown()
            case frames.END:
                self._connection.handle_end()
            case _:
                raise unexpected_frame(code)

    def handle_chunk(self, kind: int, transfer_id: int, data: memoryview) -> None:
        self._connection.counters.count_arrived(len(data))
        if kind == frames.CHUNK:
            self.receiver.handle_chunk(transfer_id, data)
        elif kind == frames.PUT_CHUNK:
            self._target.handle_chunk(transfer_id, data)
        else:
            self.initiator.handle_chunk(transfer_id, data)

    def fail(self, error: Error) -> None:
        """End every operation and let go of every buffer. What is whole stays readable."""
        self.refusal = error
        self._finish_eof(error)
        self.sender.fail(error)
        self.initiator.fail(error)
        self._target.close()
        self._fail_flushes(error)
        self.receiver.finish(error)
        self.outbox.clear()

    def _handle_acked_up_to_eof(self) -> None:
        self._acked_up_to_eof = True

    def _finish_eof(self, error: Error | None) -> None:
        watchers, self.eof = self.eof or [], None
        for watcher in watchers:
            watcher.finish(error)

    def _handle_stop(self) -> None:
        error = EndpointClosedError(f"{self._connection.name} closed the endpoint")
        self.refusal = self.refusal or error
        if self.sender.unmatched:
            self._fail_flushes(error)
        self.sender.fail_unmatched(error)

    def _after_drain(self, callback: Callable[[], None]) -> None:
        if self.send_credit.paused and self.send_credit.oldest_untaken is not None:
            self.send_credit.after_taken(partial(self._after_drain, callback))
        elif self.outbox.backlog:
            self.sender.copies.after_open_work(partial(self.outbox.after_ack, callback))
        else:
            callback()

    def _start_flush(self, after: Callable[[Callable[[], None]], None]) -> Operation:
        flush = Operation()
        self._flushes.add(flush)
        after(partial(self._finish_flush, flush))
        return flush

    def _finish_flush(self, flush: Operation) -> None:
        self._flushes.discard(flush)
        flush.finish()

    def _fail_flushes(self, error: Error) -> None:
        while self._flushes:
            self._flushes.pop().finish(error)
