"""The collectives, for any number of ranks.

Each begins with `agree`, whose messages go the same way whatever was called. So calls that differ
cannot wait for each other, and are found before any data is used. Small values go *inline*, in
those messages, and need no others.
"""

import math
import struct
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from aioucx import objects
from aioucx.group.exchange import Exchange, Transfer
from aioucx.units import KIB, MIB

if TYPE_CHECKING:
    from aioucx.group.reduction import Reduction

FAN_OUT = 8  # of the tree
INLINE_BYTES = 128 * KIB  # the most that values add to one of `agree`'s messages
CHUNK_BYTES = 4 * MIB  # at most. Half of that still goes by rendezvous, straight into place.
CHUNKS_UNDER_WAY = 3  # in each direction

_RECORD = struct.Struct("<IQ?")  # a rank, the size of its value, and whether the value follows

Encoded = bytes | bytearray
Items = Any
"""A flat NumPy array, or a memoryview of bytes."""


class MismatchError(ValueError):
    """The ranks have not all made the same call."""


async def agree(
    exchange: Exchange,
    payload: Encoded = b"",
    merge: Callable[[list[Encoded]], Encoded] = b"".join,
) -> Encoded:
    """Check that all ranks make the same call, and return what `merge` makes of their payloads.

    They go up a tree, and the result comes down from rank 0. That takes the fewest messages,
    which counts where ranks share cores, and a wide tree takes few steps.
    """
    rank, call = exchange.rank, exchange.call
    heading = call.encode() + b"\n"
    children = range(rank * FAN_OUT + 1, min((rank + 1) * FAN_OUT + 1, exchange.size))
    payloads = [payload]
    for child in children:
        message = await exchange.recv(child)
        if not message.startswith(heading):
            theirs = message.partition(b"\n")[0].decode(errors="replace")
            raise MismatchError(f"rank {rank} called {call}, but rank {child} called {theirs}")
        payloads.append(message[len(heading) :])
    result = merge(payloads) if children else payload
    if rank:
        parent = (rank - 1) // FAN_OUT
        exchange.send(parent, heading + result)
        result = await exchange.recv(parent)
    for child in children:
        exchange.send(child, result)
    return result


async def broadcast(exchange: Exchange, value: object, root: int) -> Encoded:
    """A large value is scattered in blocks, which the ranks then pass to each other."""
    is_root = exchange.rank == root
    data = _encode(value) if is_root else b""
    payload = _record(root, data, len(data) <= INLINE_BYTES) if is_root else b""
    size, content = _records(await agree(exchange, payload))[root]
    if content is not None:
        return content
    data = data if is_root else bytearray(size)
    blocks = _Blocks(exchange, memoryview(data))
    if is_root:
        for offset in range(1, exchange.size):
            for chunk in blocks.chunks(offset, offset + 1):
                exchange.send(root + offset, chunk)
    else:
        await _swap(exchange, root, [], root, blocks.chunks(0, 1))
    await _share_blocks(exchange, blocks, has_all=root)
    return data


async def gather(exchange: Exchange, value: object, root: int) -> list[Encoded]:
    outgoing = {root: _encode(value)}
    await agree(exchange)
    return await _deliver(exchange, outgoing, range(exchange.size if exchange.rank == root else 0))


async def allgather(exchange: Exchange, value: object) -> list[Encoded]:
    """Small values go inline, and each large one goes straight to every rank."""
    ranks, data = range(exchange.size), _encode(value)
    inline = len(data) * exchange.size <= INLINE_BYTES
    records = _records(await agree(exchange, _record(exchange.rank, data, inline)))
    values = {rank: content for rank, (_, content) in records.items() if content is not None}
    outgoing = {} if inline else dict.fromkeys(ranks, data)
    missing = [rank for rank in ranks if rank not in values]
    values.update(zip(missing, await _deliver(exchange, outgoing, missing), strict=True))
    return [values[rank] for rank in ranks]


async def scatter(exchange: Exchange, values: object, root: int) -> list[Encoded]:
    outgoing = _encode_each(values, exchange.size) if exchange.rank == root else {}
    await agree(exchange)
    return await _deliver(exchange, outgoing, [root])


async def alltoall(exchange: Exchange, values: object) -> list[Encoded]:
    outgoing = _encode_each(values, exchange.size)
    await agree(exchange)
    return await _deliver(exchange, outgoing, range(exchange.size))


async def allreduce(exchange: Exchange, reduction: "Reduction") -> None:
    """A small array is reduced on its way up the tree. Of a large one, each rank takes a block."""
    items = reduction.items
    if items.nbytes <= INLINE_BYTES:
        reduction.set_bytes(await agree(exchange, reduction.to_bytes(), reduction.merge))
        return
    await agree(exchange)
    blocks = _Blocks(exchange, items)
    await _reduce_blocks(exchange, blocks, reduction)
    await _share_blocks(exchange, blocks)


def _encode(value: object) -> Encoded:
    """A rank decodes its own value too, so that all get the same."""
    return bytearray().join(objects.encode(value))


def _encode_each(values: object, size: int) -> dict[int, Encoded]:
    if not isinstance(values, Iterable) or isinstance(values, dict | set | frozenset):
        raise TypeError(f"values must be a sequence, not {type(values).__name__}")
    if len(items := list(values)) != size:
        raise ValueError(f"values must have one item for each of {size} ranks, not {len(items)}")
    return dict(enumerate(map(_encode, items)))


def _record(rank: int, data: Encoded, inline: bool) -> bytes:
    return _RECORD.pack(rank, len(data), inline) + (data if inline else b"")


def _records(payload: Encoded) -> dict[int, tuple[int, Encoded | None]]:
    """By rank, the size of its value, and the value if that is inline."""
    records, start = {}, 0
    while start < len(payload):
        rank, size, inline = _RECORD.unpack_from(payload, start)
        start += _RECORD.size
        records[rank] = size, payload[start : start + size] if inline else None
        start += size if inline else 0
    return records


async def _deliver(
    exchange: Exchange, outgoing: Mapping[int, Encoded], sources: Iterable[int]
) -> list[Encoded]:
    """Send each value straight to its rank, and return one from each source."""
    own = exchange.rank
    for rank in sorted(outgoing, key=lambda rank: (rank - own) % exchange.size):  # no incast
        if rank != own:
            exchange.send(rank, outgoing[rank])
    receives = [None if rank == own else exchange.start_recv(rank) for rank in sources]
    return [(await exchange.wait(each)).data if each else outgoing[own] for each in receives]


class _Blocks:
    """Items in one block for each rank. Block 0 is this rank's own, block 1 the next rank's."""

    def __init__(self, exchange: Exchange, items: Items) -> None:
        self._rank, self._size = exchange.rank, exchange.size
        self._items = items

    def chunks(self, first: int, end: int) -> list[Items]:
        """Views of a range of blocks. Every rank cuts the same items at the same places."""
        start = (self._rank + first) % self._size
        stop = start + end - first
        return self._cut(start, min(stop, self._size)) + self._cut(0, max(stop - self._size, 0))

    def _cut(self, first_rank: int, end_rank: int) -> list[Items]:
        start, stop = (len(self._items) * rank // self._size for rank in (first_rank, end_rank))
        items = self._items[start:stop]
        count, length = math.ceil(items.nbytes / CHUNK_BYTES), len(items)
        return [items[length * n // count : length * (n + 1) // count] for n in range(count)]


def _halvings(size: int) -> list[tuple[int, int]]:
    """Each step's number of blocks: those that are kept, and those that there were."""
    steps = []
    while size > 1:
        steps.append((kept := (size + 1) // 2, size))
        size = kept
    return steps


async def _reduce_blocks(exchange: Exchange, blocks: _Blocks, reduction: "Reduction") -> None:
    """Leave each rank with the result for its own block, by handing half of them on in each step.

    A rank sends as many bytes as round a ring, in log2(size) steps.
    """
    rank = exchange.rank
    for kept, count in _halvings(exchange.size):
        outgoing, targets = blocks.chunks(kept, count), blocks.chunks(0, count - kept)
        await _swap(exchange, rank + kept, outgoing, rank - kept, targets, reduction)


async def _share_blocks(exchange: Exchange, blocks: _Blocks, has_all: int | None = None) -> None:
    """Give every rank each rank's own block, by the steps of `_reduce_blocks` backwards."""
    rank, size = exchange.rank, exchange.size
    for kept, count in reversed(_halvings(size)):
        outgoing = [] if (rank - kept) % size == has_all else blocks.chunks(0, count - kept)
        targets = [] if rank == has_all else blocks.chunks(kept, count)
        await _swap(exchange, rank - kept, outgoing, rank + kept, targets)


async def _swap(
    exchange: Exchange,
    destination: int,
    outgoing: list[Items],
    source: int,
    targets: list[Items],
    reduction: "Reduction | None" = None,
) -> None:
    """Send chunks to one rank, while another's fill the targets or are reduced into them."""
    under_way: deque[tuple[Transfer | None, Transfer | None, Items, Items]] = deque()

    async def finish_oldest() -> None:
        send, receive, target, buffer = under_way.popleft()
        await exchange.wait(receive)
        if reduction is not None and target is not None:
            reduction.combine(target, buffer)
        await exchange.wait(send)

    for index, (chunk, target) in enumerate(zip_longest(outgoing, targets)):
        if len(under_way) == CHUNKS_UNDER_WAY:
            await finish_oldest()
        buffer = target
        if target is not None and reduction is not None:
            buffer = reduction.spare(index % CHUNKS_UNDER_WAY, len(target))
        receive = None if target is None else exchange.start_recv_into(source, buffer)
        send = None if chunk is None else exchange.send(destination, chunk)
        under_way.append((send, receive, target, buffer))
    while under_way:
        await finish_oldest()
