"""Frames that wait for the transport, which pulls control first, then messages, then chunks."""

from collections import deque
from collections.abc import Callable, Iterable

from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import FRAME, FRAME_SIZE, copy_of

TURN_SIZE = 4 * 1024 * 1024  # bytes of one transfer before the next gets its turn
SMALL_TRANSFER = 64 * 1024  # bytes up to which a transfer goes ahead of the others
FEW_MESSAGES = 16 * 1024  # bytes of messages that never wait for the chunks' turn
MAX_PARTS = 256  # buffers in one datagram, well below the kernel's limit on an iovec
_NOTHING = memoryview(b"")


class OutgoingTransfer:
    """The bytes of one transfer that have yet to be cut into chunks."""

    __slots__ = ("behind", "id", "kind", "on_acked", "parts", "remaining")

    def __init__(
        self, kind: int, id: int, parts: Iterable[Buffer], on_acked: Callable[[], None] | None
    ) -> None:
        self.kind = kind
        self.id = id
        self.parts = [memoryview(part) for part in parts if len(part)][::-1]  # the next one last
        self.remaining = sum(map(len, self.parts))
        self.on_acked = on_acked
        self.behind: bytearray | None = None  # queued messages, which may hold its announcement

    def cut(self, limit: int, into: list[Buffer]) -> int:
        """Add a chunk with up to `limit` bytes to `into`, and return how many it has."""
        part = self.parts.pop()
        if len(part) > limit:
            self.parts.append(part[limit:])
            part = part[:limit]
        self.remaining -= len(part)
        into += FRAME.pack(self.kind, len(part), self.id), part
        return len(part)

    def own(self) -> None:
        """Go on from a copy."""
        if self.parts:
            self.parts = [memoryview(copy_of(reversed(self.parts)))]


class Outbox:
    """The source of one epoch's outgoing stream."""

    __slots__ = (
        "_control",
        "_data_end",
        "_front",
        "_marks",
        "_messages_end",
        "_owed",
        "_transfers",
        "_turn",
        "_unplaced",
        "acked",
        "awaited",
        "backlog",
        "expects_bulk",
        "messages",
        "pulled",
        "urgent",
        "wake",
    )

    def __init__(self, wake: Callable[[], None]) -> None:
        self.wake = wake
        self.backlog = self.pulled = self.acked = self.awaited = 0
        self.urgent = self.expects_bulk = False
        self.messages = bytearray()  # who appends to it adds to `backlog`
        self._control = bytearray()
        self._front = _NOTHING  # frames that the transport has begun to pull
        self._transfers: deque[OutgoingTransfer] = deque()
        self._turn = TURN_SIZE
        self._owed = 0  # to the chunks: as many bytes as the last messages took
        self._data_end = 0  # the stream offset past the last message or chunk that has its place
        self._messages_end = 0  # and past the last message
        self._marks: list[tuple[int, Callable[[], None]]] = []
        self._unplaced: list[Callable[[], None]] = []  # marks for the end of `messages`

    @property
    def is_flushed(self) -> bool:
        """Whether every message and chunk is acknowledged."""
        return not (self.messages or self._transfers) and self.acked >= self._data_end

    @property
    def messages_acked(self) -> bool:
        return not self.messages and self.acked >= self._messages_end

    @property
    def queued(self) -> int:
        """The bytes of whole frames that have yet to leave."""
        return len(self._front) + len(self.messages)

    def write_control(self, code: int, word: int = 0, body: bytes = b"") -> None:
        self._control += FRAME.pack(code, len(body), word) + body
        self.backlog += FRAME_SIZE + len(body)
        self.urgent = True
        self.wake()

    def write_message(self, frame: Buffer) -> None:
        self.messages += frame
        self.backlog += len(frame)
        self.wake()

    def add_transfer(self, transfer: OutgoingTransfer) -> None:
        if transfer.remaining:
            transfer.behind = self.messages or None
            if transfer.remaining <= SMALL_TRANSFER:  # a small message that had to be announced
                self._transfers.appendleft(transfer)
            else:
                self._transfers.append(transfer)
            self.backlog += FRAME_SIZE + transfer.remaining
            self.wake()
        elif transfer.on_acked is not None:
            transfer.on_acked()

    def remove_transfer(self, transfer: OutgoingTransfer) -> None:
        """Cut no more chunks from a transfer that has some left."""
        self._transfers.remove(transfer)
        self.backlog -= FRAME_SIZE + transfer.remaining
        transfer.parts.clear()

    def after_ack(self, callback: Callable[[], None]) -> None:
        """Call back once the peer has every message written, and every chunk cut, so far."""
        if self.messages:
            self._unplaced.append(callback)
        elif self.acked < self._data_end:
            self._mark(callback)
        else:
            callback()
            return
        self.wake()

    def pull_lone(self) -> bytearray | None:
        messages, size = self.messages, self.backlog
        if not size or size != len(messages) or self._unplaced or self.expects_bulk:
            return None
        self.messages, self.backlog = bytearray(), 0
        self._data_end = self._messages_end = self.pulled = self.pulled + size
        return messages

    def pull(self, limit: int) -> list[Buffer]:
        if self.backlog <= limit and (messages := self.pull_lone()) is not None:
            return [messages]
        parts: list[Buffer] = []
        end = self.pulled + limit
        if self._front:
            self._pull_front(end, parts)
            self._pull_chunks(end, parts)
        if self.pulled < end and self._refill_front():
            self._pull_front(end, parts)
        self._pull_chunks(end, parts)
        return parts

    def handle_acked(self, offset: int) -> None:
        self.acked = offset
        marks = self._marks
        while marks and marks[0][0] <= offset:
            marks.pop(0)[1]()

    def clear(self) -> None:
        """Let go of every buffer."""
        for transfer in self._transfers:
            transfer.parts.clear()
        for each in (self._transfers, self._marks, self._unplaced, self._control, self.messages):
            each.clear()
        self._front, self.backlog = _NOTHING, 0

    def _mark(self, callback: Callable[[], None]) -> None:
        self._marks.append((self._data_end, callback))
        self.awaited = self._data_end

    def _refill_front(self) -> bool:
        """Say whether any frames may go. A flood of messages takes turns with the chunks."""
        control, messages, transfers = self._control, self.messages, self._transfers
        if not (control or messages):
            return False
        self._control, self.urgent = bytearray(), False
        chunks_wait = self._owed > 0 and transfers and transfers[0].behind is not messages
        if not messages or (chunks_wait and len(messages) > FEW_MESSAGES):
            self._front = memoryview(control)
            return bool(control)
        self._front = memoryview(control + messages if control else messages)
        self._data_end = self._messages_end = self.pulled + len(self._front)
        self._owed = len(messages) if transfers else 0
        self.messages, self.expects_bulk = bytearray(), False
        for callback in self._unplaced:
            self._mark(callback)
        self._unplaced.clear()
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
            transfers and (limit := end - self.pulled - FRAME_SIZE) > 0 and len(parts) < MAX_PARTS
        ):
            transfer = transfers[0]
            if transfer.behind is self.messages:
                break
            transfer.behind = None
            size = transfer.cut(limit, parts)
            self._data_end = self.pulled = self.pulled + FRAME_SIZE + size
            self.backlog -= size
            self._owed -= size
            self._turn -= size
            if not transfer.remaining:
                self.backlog -= FRAME_SIZE
                self._turn = TURN_SIZE
                transfers.popleft()
                if transfer.on_acked is not None:
                    self._mark(transfer.on_acked)
            elif self._turn <= 0:
                self._turn = TURN_SIZE
                transfers.rotate(-1)
