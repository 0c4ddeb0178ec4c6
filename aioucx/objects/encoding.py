"""From a value to the parts of a message."""

import sys
from collections.abc import Callable
from typing import Any

import msgpack

from aioucx.objects import buffers, envelope, registry, standard
from aioucx.objects.standard import Codec
from aioucx.objects.walk import walk

Buffer = bytes | memoryview

_LARGEST_KEPT = 1 << 16  # bytes: a packer's buffer never shrinks
_VIEW = "a memoryview in a value"

# What msgpack makes of a subclass when it is not strict. None of these calls an override, as
# `str(member)` would. An `ExtType` is a tuple too, so it comes first.
_AS_BASE: dict[type, Callable[[Any], Any]] = {
    msgpack.ExtType: msgpack.ExtType._make,
    tuple: list,
    list: list,
    dict: lambda value: dict(value.items()),
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: memoryview,
    bytearray: memoryview,
}


def encode(value: object) -> list[Buffer]:
    """What `send_obj` would send, as parts for `send_vectored`. They may be views of its arrays.

    Raises:
        TypeError: The value holds something of a type that cannot travel.
        ValueError: A number is too large, or the value is nested too deep.
    """
    strict = registry.needs_strict_types
    idle = _idle_packers[strict]
    try:
        packer, substitutes = idle.pop()
    except IndexError:
        substitutes = _Substitutes()
        packer = msgpack.Packer(default=substitutes.find, strict_types=strict)
    try:
        document = packer.pack(value)
    except (OverflowError, RecursionError) as error:
        raise ValueError(f"msgpack cannot hold this value: {error}") from None
    except BufferError:
        raise TypeError(f"{_VIEW} must be contiguous: send its tobytes()") from None
    if (contents := substitutes.contents) is not None:
        value = [value, *substitutes.states]
        substitutes.contents, substitutes.states = None, []
    if 0xC6 in document or 0xC5 in document or 0xC4 in document:  # how msgpack begins any bytes
        walk(value, _check_item)
    if len(document) <= _LARGEST_KEPT:
        idle.append((packer, substitutes))
    return [document] if contents is None else envelope.wrap(document, contents)


class _Substitutes:
    """What a packer is to write in place of each item that msgpack does not know.

    Attributes:
        contents: The bytes of the arrays so far, or `None` while the value is plain msgpack.
        states: What the registered values so far were turned into.
    """

    def __init__(self) -> None:
        self.contents: list[memoryview] | None = None
        self.states: list[object] = []

    def find(self, item: Any) -> Any:
        cls = type(item)
        if cls is tuple:
            return list(item)
        if cls is int:  # msgpack offers those that are too large for it
            raise OverflowError("Integer value out of range")
        if codec := registry.by_class.get(cls):
            state = codec.encode(item)
            self.states.append(state)
            return self._typed(envelope.REGISTERED_TYPE, codec, self._keep_tuples(state))
        if codec := standard.BY_CLASS.get(cls):
            return self._typed(envelope.STANDARD_TYPE, codec, codec.encode(item))
        for base, convert in _AS_BASE.items():
            if isinstance(item, base):
                return convert(item)
        if (numpy := sys.modules.get("numpy")) and isinstance(item, numpy.ndarray | numpy.generic):
            return self._array(item)
        raise TypeError(
            f"can not serialize {cls.__name__!r} object: call aioucx.objects.register"
            f"({cls.__qualname__}) at both ends, with encode= and decode= unless it is a "
            "dataclass, an enum or a named tuple"
        )

    def _typed(self, code: int, codec: Codec, state: object) -> dict[msgpack.ExtType, object]:
        """The state is beside the extension and not in it, so no level of nesting costs a copy."""
        self.contents = self.contents or []
        return {msgpack.ExtType._make((code, codec.name.encode())): state}

    def _keep_tuples(self, state: Any) -> Any:
        """Mark the tuples in a registered value, which would not be equal with lists for them."""
        cls = type(state)
        if cls is dict:
            return {key: self._keep_tuples(item) for key, item in state.items()}
        if cls is not list and cls is not tuple:
            return state
        items = [self._keep_tuples(item) for item in state]
        return items if cls is list else self._typed(envelope.STANDARD_TYPE, standard.TUPLE, items)

    def _array(self, item: Any) -> msgpack.ExtType:
        from aioucx.objects import arrays

        reference, content = arrays.split(item)
        self.contents = self.contents or []
        self.contents.append(content)
        return msgpack.ExtType._make((envelope.ARRAY, reference))


# Making a packer costs more than packing a small value. Taking one out of its list keeps it from
# other threads, and from a value whose own methods encode. The lists are by strictness.
_idle_packers: dict[bool, list[tuple[msgpack.Packer, _Substitutes]]] = {False: [], True: []}


def _check_item(item: Any) -> list[Any]:
    """Refuse a view of objects or of gaps, which msgpack copies unasked. Returns what it holds."""
    if isinstance(item, memoryview) and buffers.gaps_in(item, _VIEW):
        raise TypeError(f"{_VIEW} has bytes outside its fields: send the array itself")
    if type(item) in registry.by_class:  # its state is checked in its place
        return []
    if isinstance(item, dict):
        return list(item.items())
    return list(item) if isinstance(item, list | tuple) else []
