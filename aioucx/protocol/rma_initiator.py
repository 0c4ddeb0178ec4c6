"""Remote memory access, at the side that asks."""

from collections import OrderedDict
from functools import partial

from aioucx.errors import Error, RemoteAccessError
from aioucx.protocol.operations import Operation, PendingWork
from aioucx.protocol.outbox import Outbox
from aioucx.protocol.rma_target import MAX_ACCESSES
from aioucx.protocol.transfers import OutgoingTransfer
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import (
    FRAME,
    NO_RIGHT,
    OK,
    OUT_OF_BOUNDS,
    PUT_CHUNK,
    REPLY,
    REQUEST,
    RMA_OPERATIONS,
    RMA_REQUEST,
    BrokenStreamError,
    unpack_body,
)


class Access(Operation):
    """A put, get or atomic. It is done when the peer has carried it out."""

    __slots__ = (
        "id",
        "name",
        "offset",
        "received",
        "request",
        "size",
        "source",
        "stage",
        "target",
        "transfer",
        "value",
    )

    def __init__(
        self, name: str, key: bytes, offset: int, size: int, operand: int = 0, compare: int = 0
    ) -> None:
        super().__init__()
        self.name = name
        self.offset = offset
        self.size = size
        self.request = REQUEST.pack(RMA_OPERATIONS.index(name), key, offset, size, operand, compare)
        self.source: Buffer = b""  # of a put
        self.target: memoryview | None = None  # of a get
        self.value = 0  # that an atomic found
        self.transfer: OutgoingTransfer | None = None
        self.id = self.received = 0
        self.stage = 0  # how many fences came before it

    def finish(self, error: Error | None = None) -> None:
        self.source, self.target = b"", None
        super().finish(error)


class Initiator:
    """One epoch's accesses, which start in the order in which they were given."""

    __slots__ = (
        "_answered",
        "_fences",
        "_outbox",
        "_outstanding",
        "_peer",
        "_pending",
        "_stage",
        "_waiting",
        "received",
    )

    def __init__(self, outbox: Outbox, pending: PendingWork, peer: str) -> None:
        self.received = 0  # bytes of all gets
        self._outbox = outbox
        self._pending = pending
        self._peer = peer
        self._waiting: OrderedDict[Access, None] = OrderedDict()
        self._outstanding: dict[int, Access] = {}
        self._answered: dict[Access, Error | None] = {}  # puts whose buffer is still in flight
        self._fences = 0
        self._stage = 0  # of the outstanding accesses

    def fence(self) -> None:
        self._fences += 1

    def start(self, access: Access) -> None:
        access.id = self._pending.enter()
        access.stage = self._fences
        self._waiting[access] = None
        self._start_waiting()

    def cancel(self, access: Access, error: Error | None = None) -> None:
        """Drop an access that has not started. One that has goes on, without its buffer."""
        if access in self._waiting:
            del self._waiting[access]
            self._pending.retire(access.id)
        elif access.transfer is not None:
            access.transfer.copy_borrowed_buffers()
        access.finish(error)

    def handle_chunk(self, operation_id: int, chunk: memoryview) -> None:
        access = self._outstanding.get(operation_id)
        if access is None or access.name != "get" or access.received + len(chunk) > access.size:
            raise BrokenStreamError("it sent bytes that no get asked for")
        if access.target is not None:
            access.target[access.received : access.received + len(chunk)] = chunk
        access.received += len(chunk)
        self.received += len(chunk)
        if access.received == access.size:
            self._complete(access, None)

    def handle_reply(self, operation_id: int, body: bytearray) -> None:
        status, value = unpack_body(REPLY, body)
        if (access := self._outstanding.get(operation_id)) is None:
            raise BrokenStreamError("a reply to no request")
        access.value = value
        if access.transfer is not None and access.transfer.remaining:
            self._outbox.remove_transfer(access.transfer)
        self._complete(access, None if status == OK else self._explain(access, status))

    def fail(self, error: Error) -> None:
        for access in [*self._waiting, *self._outstanding.values()]:
            access.finish(error)
        self._waiting.clear()
        self._outstanding.clear()
        for access in list(self._answered):
            self._finish_answered(access)

    def _start_waiting(self) -> None:
        while self._waiting and len(self._outstanding) < MAX_ACCESSES:
            access = next(iter(self._waiting))
            if access.stage != self._stage and self._outstanding:
                break
            self._stage = access.stage
            del self._waiting[access]
            self._outstanding[access.id] = access
            header = FRAME.pack(RMA_REQUEST, REQUEST.size, access.id)
            self._outbox.write_message(header + access.request)
            if access.name == "put":
                access.transfer = OutgoingTransfer(PUT_CHUNK, access.id, [access.source], None)
                self._outbox.add_transfer(access.transfer, asked_for=False)

    def _complete(self, access: Access, error: Error | None) -> None:
        del self._outstanding[access.id]
        if access.transfer is None:
            access.finish(error)
        else:
            # The reply can come before the ACK of the whole batch that holds the last chunk.
            self._answered[access] = error
            finish = partial(self._finish_answered, access)
            self._outbox.after_offset(access.transfer.end_offset, finish)
        self._pending.retire(access.id)
        self._start_waiting()

    def _finish_answered(self, access: Access) -> None:
        access.finish(self._answered.pop(access))

    def _explain(self, access: Access, status: int) -> RemoteAccessError:
        if status == OUT_OF_BOUNDS:
            cause = f"it is out of the bounds of a region of {access.value} bytes"
        elif status == NO_RIGHT:
            cause = "the region's read= or write= does not allow that"
        else:
            cause = "the key is unknown there, or its region was unmapped"
        what = f"{access.name} of {access.size} bytes at offset {access.offset}"
        return RemoteAccessError(f"{self._peer} refused the {what}: {cause}")
