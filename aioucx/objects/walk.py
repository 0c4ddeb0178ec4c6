"""Finds a `memoryview` that must not leave in a value. msgpack copies one without asking."""

import gc
from typing import Any

from aioucx.objects import buffers, registry

NAME = "a memoryview in a value"

_PLAIN = frozenset([list, tuple, dict])


def check(items: list[Any]) -> None:
    """Raise `TypeError` for a view of objects, or of records with gaps.

    The items have been packed, so they hold no cycle. They are searched one level of nesting at a
    time, since a loop in Python over each item would take several times as long as the packing.
    """
    # The collector tracks every view and whatever holds one, but no number, text or bytes.
    while items := list(filter(gc.is_tracked, items)):
        if not _PLAIN.issuperset(map(type, items)):
            items = [item if type(item) in _PLAIN else _contents(item) for item in items]
        items = gc.get_referents(*items)  # what the lists, tuples and dicts hold


def _contents(item: Any) -> list[Any] | None:
    if isinstance(item, memoryview) and buffers.gaps_in(item, NAME):
        raise TypeError(f"{NAME} has bytes outside its fields: send the array itself")
    if type(item) in registry.by_class:  # its state is searched in its place
        return None
    if isinstance(item, dict):
        return list(item.items())
    return list(item) if isinstance(item, list | tuple) else None
