"""The collectives, for any number of ranks.

Each begins with `agree`, whose messages go the same way whatever was called. So calls that differ
cannot wait for each other, and are found before any data is used. Small values ride on those
messages, and need no others.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from aioucx import objects
from aioucx.group.exchange import Exchange, Transfer
from aioucx.units import KIB, MIB

if TYPE_CHECKING:
    from aioucx.group.reduction import Reduction

RIDING_BYTES = 32 * KIB  # the most that the values of all ranks add to `agree`'s messages
CHUNK_BYTES = MIB
CHUNKS_UNDER_WAY = 8  # in each direction

Encoded = bytes | bytearray
Items = Any
"""A flat NumPy array, or a memoryview of bytes."""


class MismatchError(ValueError):
    """The ranks have not all made the same call."""


async def agree(exchange: Exchange, call: str, rider: object = None) -> list[Any]:
    """Check that all ranks make this call, and return each one's rider.

    This is Bruck's allgather: the number of ranks that each has heard of doubles with each step.
    """
    rank, size = exchange.rank, exchange.size
    riders = [rider]  # of this rank, and of those before it
    while (distance := len(riders)) < size:
        [message] = objects.encode([call, riders[: size - distance]])
        exchange.send(rank + distance, message)
        their_call, theirs = objects.decode(await exchange.recv(rank - distance))
        if their_call != call:
            other = (rank - distance) % size
            raise MismatchError(f"rank {rank} called {call}, but rank {other} called {their_call}")
        riders += theirs
    return riders[rank::-1] + riders[:rank:-1]


async def broadcast(exchange: Exchange, call: str, data: Encoded, root: int) -> Encoded:
    """A large value is scattered in blocks, which the ranks then pass to each other."""
    leads = exchange.rank == root
    rider = data if len(data) <= RIDING_BYTES else len(data)
    rider = (await agree(exchange, call, rider if leads else None))[root]
    if not isinstance(rider, int):
        return bytes(rider)
    data = data if leads else bytearray(rider)
    blocks = _Blocks(exchange, memoryview(data))
    if leads:
        for offset in range(1, exchange.size):
            await _swap(exchange, root + offset, blocks.chunks(offset, offset + 1), root, [])
    else:
        await _swap(exchange, root, [], root, blocks.chunks(0, 1))
    await _share_blocks(exchange, blocks, has_all=root)
    return data


async def allgather(exchange: Exchange, call: str, data: Encoded) -> list[Encoded]:
    """Small values ride, and each large one goes straight to every rank."""
    rides = len(data) * exchange.size <= RIDING_BYTES
    riders = await agree(exchange, call, data if rides else None)
    outgoing = {} if rides else dict.fromkeys(range(exchange.size), data)
    sources = [rank for rank, rider in enumerate(riders) if rider is None]
    large = await _deliver(exchange, outgoing, sources)
    return [large.get(rank, rider) for rank, rider in enumerate(riders)]


async def deliver(
    exchange: Exchange, call: str, outgoing: Mapping[int, Encoded], sources: Iterable[int]
) -> list[Encoded]:
    """Gather, scatter and alltoall, in which each value goes straight to the rank that wants it."""
    await agree(exchange, call)
    return list((await _deliver(exchange, outgoing, sources)).values())


async def allreduce(exchange: Exchange, call: str, reduction: "Reduction") -> None:
    """Every rank reduces a small array in the same order. Of a large one, each reduces a block."""
    items = reduction.items
    if items.nbytes * exchange.size <= RIDING_BYTES:
        reduction.reduce_all(await agree(exchange, call, reduction.to_bytes()))
        return
    await agree(exchange, call)
    blocks = _Blocks(exchange, items)
    await _reduce_blocks(exchange, blocks, reduction)
    await _share_blocks(exchange, blocks)


async def _deliver(
    exchange: Exchange, outgoing: Mapping[int, Encoded], sources: Iterable[int]
) -> dict[int, Encoded]:
    own = exchange.rank
    for rank in sorted(outgoing, key=lambda rank: (rank - own) % exchange.size):  # no incast
        if rank != own:
            exchange.send(rank, outgoing[rank])
    receives = {rank: None if rank == own else exchange.start_recv(rank) for rank in sources}
    return {
        rank: outgoing[own] if receive is None else (await exchange.wait(receive)).data
        for rank, receive in receives.items()
    }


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
        step = CHUNK_BYTES // self._items.itemsize
        return [self._items[at : min(at + step, stop)] for at in range(start, stop, step)]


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
