"""Python values as messages. Unlike pickle, reading one runs no code.

A value is plain msgpack, unless it holds NumPy arrays or scalars. Use these functions to encode
once for many peers, or to learn a message's size before it is sent.
"""

import sys
from collections.abc import Callable
from typing import Any

import msgpack

from aioucx.errors import DecodeError

__all__ = ["decode", "encode"]

Buffer = bytes | memoryview

ENVELOPE_MARK = b"\xc1"
"""How a value with arrays begins. It is the one byte that begins no msgpack value."""

_LARGEST_KEPT = 1 << 16  # bytes: a packer's buffer never shrinks
_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])  # first bytes, by msgpack's format
_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])

# Making a packer costs more than packing a small value. Taking one out of the list keeps it from
# other threads, and from a value whose own methods encode.
_idle_packers: list[msgpack.Packer] = []


def encode(value: object) -> list[Buffer]:
    """What `send_obj` would send, as parts for `send_vectored`. They may be views of its arrays.

    Raises:
        TypeError: The value holds something of a type that cannot travel.
        ValueError: A number is too large, or the value is nested too deep.
    """
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = msgpack.Packer()
    try:
        try:
            data = packer.pack(value)
        except TypeError:
            if "numpy" not in sys.modules:  # so it cannot have been an array
                raise
        else:
            if len(data) <= _LARGEST_KEPT:
                _idle_packers.append(packer)
            return [data]
        from aioucx.objects import arrays

        return arrays.pack(value, ENVELOPE_MARK)
    except OverflowError as error:
        raise ValueError(f"msgpack cannot hold this value: {error}") from None


def decode(data: bytes | bytearray | memoryview) -> Any:
    """The value that a message holds. If `data` is a `bytearray`, its arrays are views of that.

    Raises:
        DecodeError: It holds none. The text begins "not a", to follow "the message is".
    """
    try:
        return msgpack.unpackb(data, strict_map_key=False)
    except (ValueError, TypeError, OverflowError):
        pass  # Looking for the rare cases only now costs the usual one nothing.
    data = data if isinstance(data, bytearray) else bytearray(memoryview(data))
    try:
        if not data.startswith(ENVELOPE_MARK):
            return _unpack(data, msgpack.ExtType)
        from aioucx.objects import arrays

        return arrays.unpack(data, _unpack)
    except ImportError as error:
        raise DecodeError(f"not a value that can be read without NumPy: {error}") from None
    except (ValueError, TypeError, OverflowError, RecursionError, msgpack.OutOfData) as error:
        raise DecodeError(f"not a msgpack value: {error!r:.200}") from None


def _unpack(document: bytearray | memoryview, ext_hook: Callable[[int, bytes], Any]) -> Any:
    """Reads all that msgpack writes, which is more than its own reader takes.

    It writes tuples as keys, and one level of nesting more than it reads, so the outermost
    container is opened here.
    """
    unpacker = msgpack.Unpacker(
        strict_map_key=False,
        object_pairs_hook=_dict_with_any_keys,
        ext_hook=ext_hook,
        max_buffer_size=len(document) + 1,
    )
    unpacker.feed(document)
    read = unpacker.unpack
    value: Any
    if document and document[0] in _ARRAY_STARTS:
        value = [read() for _ in range(unpacker.read_array_header())]
    elif document and document[0] in _MAP_STARTS:
        value = _dict_with_any_keys([(read(), read()) for _ in range(unpacker.read_map_header())])
    else:
        value = read()
    if unpacker.tell() != len(document):
        raise ValueError("more bytes follow the value")
    return value


class _KeyDict(dict[Any, Any]):
    """What a hashable dict arrives as, where it is a key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def _dict_with_any_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    try:
        return dict(pairs)
    except TypeError:
        return {_hashable(key): value for key, value in pairs}


def _hashable(key: Any) -> Any:
    """`key` with tuples for its lists. Keys nest deeper than Python may recurse."""
    root = [key]
    places = [(root, 0)]
    for parent, index in places:
        if isinstance(child := parent[index], list):
            places += [(child, position) for position in range(len(child))]
    for parent, index in reversed(places):
        if isinstance(child := parent[index], list):
            parent[index] = tuple(child)
        elif isinstance(child, dict):
            parent[index] = _KeyDict(child)
    return root[0]
