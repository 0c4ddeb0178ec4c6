"""Passes quickly over the plain lists, tuples and dicts of a value. `walk.pyx` is its twin."""

from collections.abc import Callable
from gc import get_referents
from typing import Any

_PLAIN = frozenset([list, tuple, dict, str, bytes, int, float, bool, type(None)])


def walk(value: object, visit: Callable[[Any], list[Any]]) -> None:
    """Call `visit` for each item of another type that could be a `memoryview`, or hold one.

    It returns what that item holds, which is walked too. The value must have no cycle.
    """
    # The collector lists a whole level of nesting many times faster than a loop would. A view
    # refers to a buffer, and that to its owner, so the last two levels have none.
    items, children = [value], get_referents(value)
    while grandchildren := get_referents(*children):
        if _PLAIN.issuperset(map(type, items)):
            items, children = children, grandchildren
        else:
            plain = [item if type(item) in _PLAIN else visit(item) for item in items]
            items = get_referents(*plain)
            children = get_referents(*items)
