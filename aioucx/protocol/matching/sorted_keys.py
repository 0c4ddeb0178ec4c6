"""A set of integers in rising order."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter

BLOCK_SIZE = 512  # keys; a block of twice as many is split
_last = itemgetter(-1)


class SortedKeys:
    """Keeps them in short blocks, so that adding or removing one costs the same at any place."""

    __slots__ = ("_blocks",)

    def __init__(self) -> None:
        self._blocks: list[list[int]] = []  # none is empty

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._blocks)

    def add(self, key: int) -> None:
        blocks = self._blocks
        if not blocks:
            blocks.append([key])
            return
        at = bisect_left(blocks, key, hi=len(blocks) - 1, key=_last)
        block = blocks[at]
        insort(block, key)
        if len(block) == 2 * BLOCK_SIZE:
            blocks[at : at + 1] = block[:BLOCK_SIZE], block[BLOCK_SIZE:]

    def remove(self, key: int) -> None:
        at = bisect_left(self._blocks, key, key=_last)
        block = self._blocks[at]
        del block[bisect_left(block, key)]
        if not block:
            del self._blocks[at]

    def first_from(self, key: int) -> int | None:
        """The least that is no less than `key`."""
        at = bisect_left(self._blocks, key, key=_last)
        if at == len(self._blocks):
            return None
        block = self._blocks[at]
        return block[bisect_left(block, key)]
