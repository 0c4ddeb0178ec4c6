"""Outgoing transfers, and the order in which they share the link."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import FRAME, copy_of

LANE_QUANTUM = 64 * 1024  # bytes of one lane before the next is served
TRANSFER_QUANTUM = 4 * 1024 * 1024  # bytes of one transfer before the next in its lane is served


class OutgoingTransfer:
    """The bytes of one transfer that have yet to be cut into chunks.

    Attributes:
        lane: Transfers of one kind and channel, whose sizes are within a factor of 16, share one.
        end_offset: The stream offset past its latest chunk.
    """

    __slots__ = ("end_offset", "id", "kind", "lane", "on_acked", "parts", "quantum", "remaining")

    def __init__(
        self,
        kind: int,
        id: int,
        parts: Iterable[Buffer],
        on_acked: Callable[[], None] | None,
        channel: int = 0,
    ) -> None:
        self.kind = kind
        self.id = id
        self.parts = [memoryview(part) for part in parts if len(part)][::-1]  # the next one last
        self.remaining = sum(map(len, self.parts))
        self.on_acked = on_acked
        size_class = ((self.remaining - 1).bit_length() + 1) // 4  # up to 1, 16, 256 KiB and so on
        self.lane = size_class << 16 | channel | kind
        self.quantum = TRANSFER_QUANTUM
        self.end_offset = 0

    def cut(self, limit: int, into: list[Buffer]) -> int:
        """Add a chunk with up to `limit` bytes to `into`, and return how many it has."""
        part = self.parts.pop()
        if len(part) > limit:
            self.parts.append(part[limit:])
            part = part[:limit]
        self.remaining -= len(part)
        into += FRAME.pack(self.kind, len(part), self.id), part
        return len(part)

    def copy_borrowed_buffers(self) -> None:
        """Go on from a copy."""
        if self.parts:
            self.parts = [memoryview(copy_of(reversed(self.parts)))]


class TransferQueue:
    """Lanes take turns, and in each lane the oldest transfer goes first.

    So a transfer queues only behind its like, which finish one after another and not all at the
    end, and there are too few lanes for a round to take long.
    """

    __slots__ = ("_lanes", "_quantum", "count")

    def __init__(self) -> None:
        self.count = 0
        self._lanes: dict[int, OrderedDict[OutgoingTransfer, None]] = {}  # the current one first
        self._quantum = LANE_QUANTUM

    def add(self, transfer: OutgoingTransfer) -> None:
        lane = self._lanes.get(transfer.lane)
        if lane is None:
            lane = self._lanes[transfer.lane] = OrderedDict()
        lane[transfer] = None
        self.count += 1

    def remove(self, transfer: OutgoingTransfer) -> None:
        lane = self._lanes[transfer.lane]
        del lane[transfer]
        self.count -= 1
        if not lane:
            del self._lanes[transfer.lane]

    def cut(self, limit: int, into: list[Buffer]) -> tuple[OutgoingTransfer, int]:
        """Add the next chunk, of up to `limit` bytes, to `into`. Return its transfer and size."""
        lanes = self._lanes
        lane = next(iter(lanes.values()))
        transfer = next(iter(lane))
        size = transfer.cut(
            self._quantum if len(lanes) > 1 and self._quantum < limit else limit, into
        )
        self._quantum -= size
        if self._quantum <= 0:
            self._quantum = LANE_QUANTUM
            lanes[transfer.lane] = lanes.pop(transfer.lane)
        transfer.quantum -= size
        if not transfer.remaining:
            self.remove(transfer)
        elif transfer.quantum <= 0:
            transfer.quantum = TRANSFER_QUANTUM
            lane.move_to_end(transfer)
        return transfer, size

    def clear(self) -> None:
        """Let go of every buffer."""
        for lane in self._lanes.values():
            for transfer in lane:
                transfer.parts.clear()
        self._lanes.clear()
        self.count = 0
