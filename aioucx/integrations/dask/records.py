"""Keeps the bytes between the fields of NumPy records out of a Dask message.

Dask sends an array's memory as it is. In a view such as `users[["id", "name"]]`, that memory also
holds the fields that were left out.
"""

import copy
import gc
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from itertools import compress
from typing import Any

from distributed.protocol.serialize import Serialize, ToPickle

from aioucx.objects import gaps

_CONTAINERS = frozenset(
    {dict, list, tuple, set, frozenset, OrderedDict, defaultdict, deque, Serialize, ToPickle}
)


def without_gaps(message: Any) -> Any:
    """The message itself, or if any of its arrays has gaps, a copy with zeros there."""
    if (numpy := sys.modules.get("numpy")) is None:
        return message
    replacements = {
        id(item): _cleared(numpy, item, mask)
        for level, kinds in _levels(message)
        for item in _select(level, {k for k in kinds if issubclass(k, numpy.ndarray | numpy.void)})
        # An array that holds objects is pickled value by value, without its gaps.
        if not item.dtype.hasobject and (mask := gaps.find(item))
    }
    if not replacements:
        return message
    # What is in deepcopy's memo counts as copied, so it copies only the containers.
    shared = {
        id(item): item
        for level, _ in _levels(message)
        for item in level
        if not _is_container(type(item))
    }
    return copy.deepcopy(message, shared | replacements)


def _levels(message: Any) -> Iterator[tuple[list[Any], set[type]]]:
    """The objects at each depth of a message, and their types.

    A message may hold millions of objects, so no Python code runs for each of them.
    """
    level, opened = [message], set[int]()
    while level:
        kinds = set(map(type, level))
        yield level, kinds
        containers = _select(level, set(filter(_is_container, kinds)))
        by_id = dict(zip(map(id, containers), containers, strict=True))
        for identity in opened.intersection(by_id):  # a container may hold itself
            del by_id[identity]
        opened.update(by_id)
        level = gc.get_referents(*by_id.values())


def _select(items: list[Any], kinds: set[type]) -> list[Any]:
    return list(compress(items, map(kinds.__contains__, map(type, items)))) if kinds else []


def _is_container(kind: type) -> bool:
    return kind in _CONTAINERS or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _cleared(numpy: Any, item: Any, mask: bytes) -> Any:
    """A copy of an array or a record, of the same class and dtype, with zeros in its gaps."""
    if isinstance(item, numpy.void):
        return _cleared(numpy, numpy.asarray(item), mask)[()]
    array = item.copy(order="A")
    rows = numpy.asarray(array).ravel(order="A").view(numpy.uint8).reshape(-1, len(mask))
    rows &= numpy.frombuffer(mask, numpy.uint8)
    array.flags.writeable = item.flags.writeable
    return array
