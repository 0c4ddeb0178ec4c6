"""Reads msgpack from a peer, with memory that follows the bytes that came.

msgpack allocates a list at the length that its header claims. Nested headers can each claim the
whole rest of a message, so the claims are checked before any long list is made.
"""

from collections.abc import Callable
from typing import Any

import msgpack

Data = bytes | bytearray | memoryview

UNCHECKED_LENGTH = 100  # items: at msgpack's deepest nesting, such lists take under 1 MiB

_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])  # first bytes, by msgpack's format
_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


def unpack(data: Data) -> Any:
    """The value of plain msgpack. Raises `ValueError` or `TypeError` if it has none."""
    if len(data) > UNCHECKED_LENGTH:
        _check_claims(data)
    try:
        return msgpack.unpackb(data, strict_map_key=False)
    except (ValueError, TypeError):
        return _read(data, msgpack.ExtType, dict_with_any_keys)


def unpack_with_hooks(
    data: Data, ext_hook: Callable[[int, bytes], Any], map_hook: Callable[[list[Any]], Any]
) -> Any:
    """As `unpack`. Each hook is called once for each extension or map, in order."""
    if len(data) > UNCHECKED_LENGTH:
        _check_claims(data)
    return _read(data, ext_hook, map_hook)


def dict_with_any_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    try:
        return dict(pairs)
    except TypeError:
        return {_hashable(key): value for key, value in pairs}


def _check_claims(data: Data) -> None:
    """Pass over the value, building nothing, to see that every item that it claims is there."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(data) + 1)
    unpacker.feed(data)
    try:
        unpacker.skip()
    except msgpack.OutOfData:
        raise ValueError("the value is cut short") from None
    except msgpack.StackError:  # it may be just one level too deep
        unpacker = msgpack.Unpacker(max_buffer_size=len(data) + 1)
        _read_outermost(unpacker, data, unpacker.skip, list)


def _read(
    data: Data, ext_hook: Callable[[int, bytes], Any], map_hook: Callable[[list[Any]], Any]
) -> Any:
    unpacker = msgpack.Unpacker(
        strict_map_key=False,
        object_pairs_hook=lambda pairs: map_hook(list(pairs)),
        ext_hook=ext_hook,
        max_buffer_size=len(data) + 1,
    )
    return _read_outermost(unpacker, data, unpacker.unpack, map_hook)


def _read_outermost(
    unpacker: msgpack.Unpacker,
    data: Data,
    read: Callable[[], Any],
    map_hook: Callable[[list[Any]], Any],
) -> Any:
    """msgpack writes one level of nesting more than it reads, so this opens the first itself."""
    unpacker.feed(data)
    value: Any
    try:
        if data and data[0] in _ARRAY_STARTS:
            value = [read() for _ in range(unpacker.read_array_header())]
        elif data and data[0] in _MAP_STARTS:
            value = map_hook([(read(), read()) for _ in range(unpacker.read_map_header())])
        else:
            value = read()
    except msgpack.OutOfData:
        raise ValueError("the value is cut short") from None
    if unpacker.tell() != len(data):
        raise ValueError("more bytes follow the value")
    return value


class _KeyDict(dict[Any, Any]):
    """What a hashable dict arrives as, where it is a key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def _hashable(key: Any) -> Any:
    """`key` with tuples for its lists. Keys nest deeper than Python may recurse."""
    root = [key]
    places = [(root, 0)]
    for parent, index in places:
        if type(child := parent[index]) is list:
            places += [(child, position) for position in range(len(child))]
    for parent, index in reversed(places):
        if type(child := parent[index]) is list:
            parent[index] = tuple(child)
        elif type(child) is dict:
            parent[index] = _KeyDict(child)
    return root[0]
