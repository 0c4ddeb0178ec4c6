"""Checks of what callers pass in. Each fails before anything is sent or consumed."""

import operator
from typing import Any

from aioucx import units
from aioucx.engine import ALL_BITS
from aioucx.objects.buffers import BufferLike as BufferLike
from aioucx.objects.buffers import readable as readable
from aioucx.objects.buffers import writable as writable


def unsigned(value: Any, name: str, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {type(value).__name__}") from None
    if not 0 <= number < 1 << bits:
        raise ValueError(f"{name} must be from 0 to 2**{bits} - 1, not {number}")
    return number


def tag_and_mask(tag: int | None, mask: int) -> tuple[int, int]:
    if mask is ALL_BITS and type(tag) is int and 0 <= tag <= ALL_BITS:
        return tag, mask
    mask = unsigned(mask, "mask")
    return (0, 0) if tag is None else (unsigned(tag, "tag"), mask)


def size_limit(max_size: Any, default: int) -> int:
    """`max_size` as a number, from a number or from text such as `"8k"`."""
    if isinstance(max_size, str):
        try:
            return units.parse_size(max_size)
        except ValueError as error:
            raise ValueError(f"max_size={max_size!r}: {error}") from None
    return default if max_size is None else unsigned(max_size, "max_size")


def function(value: object, name: str) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be a function or None, not {type(value).__name__}")


def text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value
