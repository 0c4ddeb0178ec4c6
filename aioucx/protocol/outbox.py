"""Frames that wait for the transport, and who among them gets the link.

Control frames go first. Messages keep their order, and share the link equally with the chunks of
transfers. A few small messages never wait for the chunks' turn.
"""

from collections.abc import Callable

from aioucx.counters import Counters
from aioucx.protocol.operations import Watchers
from aioucx.protocol.transfers import OutgoingTransfer, TransferQueue
from aioucx.transport.source import Source
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import FRAME, FRAME_SIZE, GRANT

FEW_MESSAGES = 16 * 1024  # bytes of messages that do not wait for the chunks' turn
MAX_AHEAD = 64 * 1024  # bytes that may go ahead in that way, during one turn of the chunks
MAX_PARTS = 256  # buffers in one datagram, well below the kernel's limit on an iovec
_NOTHING = memoryview(b"")
_NO_TRANSFERS = TransferQueue()  # stays empty: an endpoint gets its own with its first transfer


class Outbox(Source):
    """The source of one epoch's outgoing stream."""

    __slots__ = (
        "_ahead",
        "_control",
        "_data_end",
        "_front",
        "_marks",
        "_messages_end",
        "_owed",
        "_transfers",
        "_unannounced",
        "_unplaced",
        "counters",
        "held_grant",
        "messages",
        "wake",
    )

    def __init__(self, wake: Callable[[], None], counters: Counters) -> None:
        Source.__init__(self)
        self.wake = wake
        self.counters = counters
        self.messages = bytearray()  # who appends to it adds to `backlog`
        self.held_grant = 0  # credit that is not worth a datagram, and goes with the next frame
        self._control = bytearray()
        self._front = _NOTHING  # frames that the transport has begun to pull
        self._transfers = _NO_TRANSFERS
        self._unannounced: dict[OutgoingTransfer, None] | None = None  # they follow `messages`
        self._owed = 0  # to the chunks: as many bytes as the last messages took
        self._ahead = 0  # bytes of messages that went ahead of that debt
        self._data_end = 0  # the stream offset past the last message or chunk that has its place
        self._messages_end = 0  # and past the last message
        self._marks = Watchers()  # of `acked`
        self._unplaced: dict[Callable[[], None], None] | None = None  # marks behind `messages`

    @property
    def is_flushed(self) -> bool:
        """Whether every message and chunk is acknowledged."""
        return not (self.messages or self._transfers.count) and self.acked >= self._data_end

    @property
    def messages_acked(self) -> bool:
        return not self.messages and self.acked >= self._messages_end

    @property
    def queued(self) -> int:
        """The bytes of whole frames that have yet to leave."""
        return len(self._front) + len(self.messages)

    def write_control(self, code: int, word: int = 0, body: bytes = b"") -> None:
        if self.held_grant:
            self.write_grant(self._control)
        self._control += FRAME.pack(code, len(body), word) + body
        self.backlog += FRAME_SIZE + len(body)
        self.urgent = True
        self.wake()

    def write_message(self, frame: Buffer) -> None:
        if self.held_grant:
            self.write_grant(self.messages)
        self.messages += frame
        self.backlog += len(frame)
        self.wake()

    def write_grant(self, frames: bytearray) -> None:
        """Put the held grant ahead of a frame that is about to be written."""
        frames += FRAME.pack(GRANT, 0, self.held_grant)
        self.backlog += FRAME_SIZE
        self.held_grant = 0

    def send_grant(self) -> None:
        """Send the held grant now."""
        if self.held_grant:
            grant, self.held_grant = self.held_grant, 0
            self.write_control(GRANT, grant)

    def add_transfer(self, transfer: OutgoingTransfer, *, asked_for: bool) -> None:
        """Queue a transfer. Unless the peer asked for it, it stays behind the messages so far."""
        if transfer.remaining:
            if self._transfers is _NO_TRANSFERS:
                self._transfers = TransferQueue()
            if asked_for or not self.messages:
                self._transfers.add(transfer)
            else:
                self._unannounced = self._unannounced or {}
                self._unannounced[transfer] = None
            self.backlog += FRAME_SIZE + transfer.remaining
            self.wake()
        elif transfer.on_acked is not None:
            transfer.on_acked()

    def remove_transfer(self, transfer: OutgoingTransfer) -> None:
        """Cut no more chunks from a transfer that has some left."""
        if self._unannounced is not None and transfer in self._unannounced:
            del self._unannounced[transfer]
        else:
            self._transfers.remove(transfer)
        self.backlog -= FRAME_SIZE + transfer.remaining
        transfer.parts.clear()

    def after_ack(self, callback: Callable[[], None]) -> None:
        """Call back once the peer has every message written, and every chunk cut, so far."""
        if self.messages:
            self._unplaced = self._unplaced or {}
            self._unplaced[callback] = None
            self.wake()
        else:
            self.after_offset(self._data_end, callback)

    def after_offset(self, offset: int, callback: Callable[[], None]) -> None:
        """Call back once the transport has let go of the stream up to this offset."""
        if self.acked < offset:
            self._mark(offset, callback)
            self.wake()
        else:
            callback()

    def forget(self, callback: Callable[[], None]) -> None:
        """Undo `after_ack`."""
        if self._unplaced is not None:
            self._unplaced.pop(callback, None)
        self._marks.forget(callback)

    def pull_lone(self) -> bytearray | None:
        messages, size = self.messages, self.backlog
        if not messages or self._unplaced or self.expects_bulk:
            return None
        if self._control and size == len(self._control) + len(messages):  # such as a grant
            messages, self._control, self.urgent = self._control + messages, bytearray(), False
        elif size != len(messages):
            return None
        self.messages, self.backlog = bytearray(), 0
        self._data_end = self._messages_end = self.pulled = self.pulled + size
        return messages

    def pull(self, limit: int) -> list[Buffer]:
        # Not `self.pull_lone`: a subclass that seals what each gives would seal this twice.
        if self.backlog <= limit and (messages := Outbox.pull_lone(self)) is not None:
            return [messages]
        parts: list[Buffer] = []
        end = self.pulled + limit
        if self._front:
            self._pull_front(end, parts)
        if self.pulled < end and self._refill_front():
            self._pull_front(end, parts)
        self._pull_chunks(end, parts)
        return parts

    def handle_acked(self, offset: int) -> None:
        self.acked = offset
        self._marks.reach(offset)

    def clear(self) -> None:
        """Let go of every buffer."""
        self._transfers.clear()
        for transfer in self._unannounced or ():
            transfer.parts.clear()
        self._unannounced = self._unplaced = None
        self._marks.clear()
        # Replaced, as after an interrupt a view may still keep them from being resized.
        self._control, self.messages = bytearray(), bytearray()
        self._front, self.backlog, self.held_grant = _NOTHING, 0, 0

    def _mark(self, offset: int, callback: Callable[[], None]) -> None:
        self._marks.add(offset, callback)
        self.awaited = max(self.awaited, offset)

    def _refill_front(self) -> bool:
        """Say whether any frames may go. A flood of messages takes turns with the chunks."""
        control, messages, transfers = self._control, self.messages, self._transfers
        if not (control or messages):
            return False
        self._control, self.urgent = bytearray(), False
        in_debt = self._owed > 0 and transfers.count > 0
        if not messages or (in_debt and (len(messages) > FEW_MESSAGES or self._ahead > MAX_AHEAD)):
            self._front = memoryview(control)
            return bool(control)
        self._front = memoryview(control + messages if control else messages)
        self._data_end = self._messages_end = self.pulled + len(self._front)
        self.messages, self.expects_bulk = bytearray(), False
        if self._unannounced is not None:
            for transfer in self._unannounced:
                transfers.add(transfer)
            self._unannounced = None
        if in_debt:
            self._owed += len(messages)
            self._ahead += len(messages)
        else:
            self._owed, self._ahead = len(messages) if transfers.count else 0, 0
        if self._unplaced is not None:
            for callback in self._unplaced:
                self._mark(self._data_end, callback)
            self._unplaced = None
        return True

    def _pull_front(self, end: int, parts: list[Buffer]) -> None:
        part = self._front[: end - self.pulled]
        self._front = self._front[len(part) :] or _NOTHING  # an empty view would pin the bytes
        self.pulled += len(part)
        self.backlog -= len(part)
        parts.append(part)

    def _pull_chunks(self, end: int, parts: list[Buffer]) -> None:
        transfers = self._transfers
        while (
            transfers.count
            and (limit := end - self.pulled - FRAME_SIZE) > 0
            and len(parts) < MAX_PARTS
        ):
            transfer, size = transfers.cut(limit, parts)
            transfer.end_offset = self._data_end = self.pulled = self.pulled + FRAME_SIZE + size
            self.backlog -= size
            self._owed -= size
            self.counters.count_sent(0, size)
            if not transfer.remaining:
                self.backlog -= FRAME_SIZE
                if transfer.on_acked is not None:
                    self._mark(self.pulled, transfer.on_acked)
