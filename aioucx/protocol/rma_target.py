"""Remote memory access, at the side that owns the memory."""

import operator
import sys
from collections import deque
from collections.abc import Callable
from functools import partial

from aioucx.protocol.outbox import Outbox
from aioucx.protocol.transfers import OutgoingTransfer
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import (
    GET_CHUNK,
    NO_RIGHT,
    OK,
    OUT_OF_BOUNDS,
    REPLY,
    REQUEST,
    RMA_OPERATIONS,
    RMA_REPLY,
    UNKNOWN_KEY,
    BrokenStreamError,
    unpack_body,
)

MAX_ACCESSES = 64  # operations of one endpoint that await their reply
ATOMIC_WIDTHS = (4, 8)
MAX_POSTPONED = 16 * 1024 * 1024  # bytes of accesses that wait for the program
STEP_COST = 512  # bytes that each part of one takes, besides its data
MAX_SNAPSHOT = 64 * 1024  # bytes up to which a get of guarded memory is answered from a copy
_ATOMICS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "swap": lambda _, new: new,
    "cswap": lambda _, new: new,
}


class Postponed:
    """Keeps a standby thread off the memory of a program that may be computing on it.

    Attributes:
        away: Such a thread drives the engine.
        steps: What would have touched the memory meanwhile, in order.
        readers: The gets that are under way straight from that memory.
    """

    __slots__ = ("_size", "away", "readers", "steps")

    def __init__(self) -> None:
        self.away = False
        self.steps: deque[Callable[[], None]] = deque()
        self.readers: set[tuple[Target, int]] = set()
        self._size = 0

    @property
    def is_holding(self) -> bool:
        return self.away or bool(self.steps)

    @property
    def is_stuck(self) -> bool:
        return self._size > MAX_POSTPONED or bool(self.readers)

    def add(self, step: Callable[[], None], size: int) -> None:
        self.steps.append(step)
        self._size += size + STEP_COST

    def serve(self) -> None:
        self._size = 0
        while self.steps:
            self.steps.popleft()()


class Mapping:
    """A buffer that peers may reach, and the targets that are at work on it."""

    __slots__ = ("guard", "memory", "readable", "users", "writable")

    def __init__(
        self, memory: memoryview, readable: bool, writable: bool, guard: Postponed | None = None
    ) -> None:
        self.guard = guard
        self.memory = memory
        self.readable = readable
        self.writable = writable
        self.users: dict[tuple[Target, int], None] = {}

    def end(self) -> None:
        """Fail the transfers that are under way, and let go of the buffer."""
        for target, operation_id in list(self.users):
            target.interrupt(operation_id)
        self.memory = memoryview(b"")


class Target:
    """Carries out one peer's requests. The stream delivers each once, so each applies once."""

    __slots__ = ("_copy_borrowed_buffers", "_gets", "_mappings", "_outbox", "_puts")

    def __init__(
        self,
        mappings: dict[bytes, Mapping],
        outbox: Outbox,
        copy_borrowed_buffers: Callable[[], None],
    ) -> None:
        self._mappings = mappings
        self._outbox = outbox
        self._copy_borrowed_buffers = copy_borrowed_buffers
        self._puts: dict[int, tuple[Mapping, int, int]] = {}  # with the next offset, and the end
        self._gets: dict[int, tuple[Mapping, OutgoingTransfer]] = {}  # until they are acknowledged

    def handle_request(self, operation_id: int, body: bytearray) -> None:
        index, key, offset, size, operand, compare = unpack_body(REQUEST, body)
        name = RMA_OPERATIONS[index] if index < len(RMA_OPERATIONS) else ""
        if (
            not (name in ("put", "get") or (name and size in ATOMIC_WIDTHS))
            or operation_id in self._puts
            or operation_id in self._gets
            or len(self._puts) + len(self._gets) > 2 * MAX_ACCESSES
        ):
            raise BrokenStreamError("a remote memory request makes no sense")
        mapping = self._mappings.get(key)
        if mapping is None:
            self._reply(operation_id, UNKNOWN_KEY)
        elif (name != "put" and not mapping.readable) or (name != "get" and not mapping.writable):
            self._reply(operation_id, NO_RIGHT)
        elif offset + size > len(mapping.memory):
            self._reply(operation_id, OUT_OF_BOUNDS, len(mapping.memory))
        elif not size:
            self._reply(operation_id, OK)
        elif name == "put":
            mapping.users[self, operation_id] = None
            self._puts[operation_id] = mapping, offset, offset + size
        elif mapping.guard is not None and mapping.guard.is_holding:
            mapping.users[self, operation_id] = None
            self._puts[operation_id] = mapping, 0, 0  # until its turn, it can end as a put does
            request = name, offset, size, operand, compare
            mapping.guard.add(partial(self._serve_late, operation_id, mapping, request), 0)
        else:
            self._serve(operation_id, mapping, name, offset, size, operand, compare)

    def handle_chunk(self, operation_id: int, chunk: memoryview) -> None:
        if operation_id not in self._puts:
            return  # it was refused
        mapping, offset, end = self._puts[operation_id]
        stop = offset + len(chunk)
        if stop > end:
            raise BrokenStreamError("a put is longer than it said")
        self._puts[operation_id] = mapping, stop, end
        if mapping.guard is not None and mapping.guard.is_holding:
            step = partial(self._write, operation_id, mapping, offset, bytes(chunk), stop == end)
            mapping.guard.add(step, len(chunk))
        else:
            self._write(operation_id, mapping, offset, chunk, stop == end)

    def interrupt(self, operation_id: int) -> None:
        """The mapping of a put or get has ended."""
        transfer = self._gets[operation_id][1] if operation_id in self._gets else None
        self._end(operation_id)
        if transfer is None or transfer.remaining:
            self._reply(operation_id, UNKNOWN_KEY)
        if transfer is not None:
            if transfer.end_offset > self._outbox.acked:
                self._copy_borrowed_buffers()
            if transfer.remaining:
                self._outbox.remove_transfer(transfer)

    def close(self) -> None:
        for operation_id in [*self._puts, *self._gets]:
            self._end(operation_id)

    def _serve(
        self,
        operation_id: int,
        mapping: Mapping,
        name: str,
        offset: int,
        size: int,
        operand: int,
        compare: int,
    ) -> None:
        """Carry out an atomic, or start a get."""
        part = mapping.memory[offset : offset + size]
        if name in _ATOMICS:
            old = int.from_bytes(part, sys.byteorder)
            if name != "cswap" or old == compare:
                part[:] = (_ATOMICS[name](old, operand) % 256**size).to_bytes(size, sys.byteorder)
            self._reply(operation_id, OK, old)
            return
        if mapping.guard is not None:
            if size <= MAX_SNAPSHOT:
                part = memoryview(bytes(part))
            else:
                mapping.guard.readers.add((self, operation_id))
        mapping.users[self, operation_id] = None
        on_acked = partial(self._end, operation_id)
        transfer = OutgoingTransfer(GET_CHUNK, operation_id, [part], on_acked)
        self._gets[operation_id] = mapping, transfer
        self._outbox.add_transfer(transfer, asked_for=True)

    def _serve_late(
        self, operation_id: int, mapping: Mapping, request: tuple[str, int, int, int, int]
    ) -> None:
        if (self, operation_id) in mapping.users:
            self._end(operation_id)
            self._serve(operation_id, mapping, *request)

    def _write(
        self, operation_id: int, mapping: Mapping, offset: int, data: Buffer, is_last: bool
    ) -> None:
        if (self, operation_id) in mapping.users:  # else it ended while this was postponed
            mapping.memory[offset : offset + len(data)] = data
            if is_last:
                self._end(operation_id)
                self._reply(operation_id, OK)

    def _end(self, operation_id: int) -> None:
        if entry := self._puts.pop(operation_id, None) or self._gets.pop(operation_id, None):
            del entry[0].users[self, operation_id]
            if entry[0].guard is not None:
                entry[0].guard.readers.discard((self, operation_id))

    def _reply(self, operation_id: int, status: int, value: int = 0) -> None:
        self._outbox.write_control(RMA_REPLY, operation_id, REPLY.pack(status, value))
