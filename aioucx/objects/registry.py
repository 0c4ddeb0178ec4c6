"""The program's own types. A receiver builds only those that it has registered itself."""

import dataclasses
import enum
import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

import msgpack

from aioucx.objects import standard
from aioucx.objects.standard import Codec

Class = TypeVar("Class", bound=type)
Function = Callable[[Any], Any]

MSGPACK_BASES = (int, float, str, bytes, bytearray, list, tuple, dict)
"""msgpack packs a subclass of one of these as its base, unless it is told to be strict."""

_BUILT_IN = {*MSGPACK_BASES, *standard.BY_CLASS, bool, type(None), memoryview}
_BUILT_IN |= {msgpack.ExtType, msgpack.Timestamp}

by_class: dict[type, Codec] = {}
by_name: dict[str, Codec] = {}
needs_strict_types = False
"""Whether a subclass of one of `MSGPACK_BASES` is registered. Packing is then slower."""

_lock = threading.RLock()


@overload
def register(
    cls: Class,
    *,
    encode: Function | None = None,
    decode: Function | None = None,
    name: str | None = None,
) -> Class: ...


@overload
def register(
    *, encode: Function | None = None, decode: Function | None = None, name: str | None = None
) -> Callable[[Class], Class]: ...


def register(
    cls: type | None = None,
    *,
    encode: Function | None = None,
    decode: Function | None = None,
    name: str | None = None,
) -> Any:
    """Allow a class's instances in messages, and return the class. This is also a decorator.

    Both the sender and the receiver must register it. Its subclasses are not included.

    Args:
        cls: A dataclass, an enum or a named tuple. Any other class needs `encode` and `decode`.
        encode: Turns an instance into any value that can travel.
        decode: Turns that value into an instance. It is given whatever a peer has sent.
        name: What the class is called in messages. The default is its `__qualname__`.

    Raises:
        TypeError: The class needs `encode` and `decode`.
        ValueError: The name is taken, or the class already travels in another way.
    """
    if cls is None:
        return partial(register, encode=encode, decode=decode, name=name)
    if not isinstance(cls, type):
        raise TypeError(f"register takes a class, and was given a {type(cls).__name__}")
    if cls in _BUILT_IN:
        raise ValueError(f"{cls.__name__} is built in, and needs no registration")
    if name is not None and not (isinstance(name, str) and name):
        raise TypeError(f"name must be text that is not empty, not {name!r}")
    if encode is None and decode is None:
        encode, decode = _usual_functions(cls)
    if not (callable(encode) and callable(decode)):
        raise TypeError("encode and decode must both be functions")
    _add(Codec(cls, name or cls.__qualname__, encode, decode))
    return cls


def _add(codec: Codec) -> None:
    global needs_strict_types
    with _lock:
        if (known := by_class.get(codec.cls)) is not None:
            raise ValueError(f"{codec.cls!r} is already registered, as {known.name!r}")
        if (known := by_name.get(codec.name)) is not None:
            raise ValueError(f"the name {codec.name!r} is taken by {known.cls!r}: give name=")
        by_class[codec.cls] = by_name[codec.name] = codec
        needs_strict_types |= issubclass(codec.cls, MSGPACK_BASES)


def _usual_functions(cls: Any) -> tuple[Function, Function]:
    if issubclass(cls, enum.Flag):  # a combination has no name
        return lambda flags: flags.value, cls
    if issubclass(cls, enum.Enum):  # a value may be anything, and may change between versions
        return lambda member: member.name, lambda name: cls[name]
    if dataclasses.is_dataclass(cls):
        return _dataclass_functions(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_asdict"):
        return lambda value: value._asdict(), lambda fields: cls(**fields)
    raise TypeError(
        f"{cls.__qualname__} is not a dataclass, an enum or a named tuple: give encode= and decode="
    )


def _dataclass_functions(cls: Any) -> tuple[Function, Function]:
    in_init = {field.name: field.init for field in dataclasses.fields(cls)}
    try:
        inspect.signature(cls).bind(**{name: None for name in in_init if in_init[name]})
    except TypeError as error:
        raise TypeError(
            f"{cls.__qualname__} cannot be made from its fields ({error}): give encode= and decode="
        ) from None

    def encode(value: object) -> dict[str, Any]:
        return {name: getattr(value, name) for name in in_init if hasattr(value, name)}

    def decode(fields: dict[str, Any]) -> object:
        # The constructor gives defaults, refuses unknown fields, and runs the class's own checks.
        value = cls(**{name: field for name, field in fields.items() if in_init.get(name, True)})
        # `__post_init__` has already changed these once, at the sender.
        for name, field in fields.items():
            object.__setattr__(value, name, field)
        return value

    return encode, decode
