"""From ucxx's tags, which are any hashable values, to 64-bit numbers."""

import dataclasses
import enum
import hashlib
import operator
from collections.abc import Hashable
from functools import lru_cache
from numbers import Integral
from typing import SupportsIndex

from aioucx.integrations.ucxx.types import Tag, TagMaskFull


def forced_tag(tag: object) -> int:
    """The number that the caller gave, checked."""
    value = tag.value if isinstance(tag, Tag) else tag
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"a forced tag must be an integer, not {type(value).__name__}")
    if not 0 <= (number := operator.index(value)) <= TagMaskFull.value:
        raise OverflowError(f"the forced tag {number} is not a 64-bit unsigned integer")
    return number


@lru_cache(maxsize=1024)
def hashed_tag(tag: Hashable) -> int:
    """A number that is the same for equal tags in every process, as `hash()` is not."""
    return int.from_bytes(hashlib.blake2b(_spell(tag).encode(), digest_size=8).digest())


def _spell(tag: object) -> str:
    match tag:
        case None:
            return "None"
        case str():
            return ascii(str.__str__(tag))
        case bytes():
            return f"bytes {tag.hex()}"
        case Integral():
            return hex(int(tag))
        case float() if tag.is_integer():
            return hex(int(tag))
        case tuple():
            return f"({','.join(map(_spell, tag))})"
        case frozenset():
            return f"{{{','.join(sorted(map(_spell, tag)))}}}"
        case enum.Enum():
            return f"{type(tag).__name__} {tag.name}"
        case _ if dataclasses.is_dataclass(tag):
            keys = (getattr(tag, field.name) for field in dataclasses.fields(tag) if field.compare)
            return type(tag).__name__ + _spell(tuple(keys))
        case _:
            return hex(hash(tag))
