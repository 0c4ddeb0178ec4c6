"""The bytes of an array that belong to none of its values, and so must never leave the process.

A record has such gaps where it is padded, and where a view has left fields out. So has a long
double on x86. They hold other fields, or whatever was in that memory before.

A *mask* has one byte for each byte of an item: 0xFF for the item's own, and 0 for a gap.
"""

import functools
import platform
import sys
from collections.abc import Iterable
from typing import Any

_OWN = b"\xff"
_X87_SIZE = 10  # bytes: what an x86 long double uses of its 12 or 16
_X86 = ("x86_64", "amd64", "i386", "i486", "i586", "i686")


def find(source: Any) -> bytes | None:
    """The mask of the items of a NumPy or ctypes object, or `None` if they have no gaps."""
    if (numpy := sys.modules.get("numpy")) and isinstance(source, numpy.ndarray | numpy.generic):
        return _mask_if_gaps(source.dtype)
    if ctypes := sys.modules.get("ctypes"):
        kind: Any = type(source)
        while issubclass(kind, ctypes.Array):
            kind = kind._type_
        if issubclass(kind, ctypes.Structure | ctypes.Union | ctypes.c_longdouble):
            return _mask_if_gaps(kind)
    return None


def cleared(items: memoryview, mask: bytes) -> memoryview:
    """A copy of some items' bytes, with zeros in their gaps."""
    if numpy := sys.modules.get("numpy"):
        rows = numpy.frombuffer(items, numpy.uint8).reshape(-1, len(mask))
        return memoryview((rows & numpy.frombuffer(mask, numpy.uint8)).reshape(-1))
    masks = mask * (len(items) // len(mask))
    return memoryview((int.from_bytes(items) & int.from_bytes(masks)).to_bytes(len(items)))


def hold_other_fields(source: Any, mask: bytes) -> bool:
    """Whether `source` is a view of records, and has some of their fields in its gaps."""
    while source is not None:
        if getattr(getattr(source, "dtype", None), "names", None):
            whole = _dtype_mask(source.dtype)
            if len(whole) != len(mask) or int.from_bytes(whole) & ~int.from_bytes(mask):
                return True
        source = source.obj if isinstance(source, memoryview) else getattr(source, "base", None)
    return False


@functools.lru_cache(256)
def _mask_if_gaps(kind: Any) -> bytes | None:
    mask = _ctype_mask(kind) if isinstance(kind, type) else _dtype_mask(kind)
    return mask if 0 in mask else None


def _dtype_mask(dtype: Any) -> bytes:
    if not dtype.itemsize:
        return b""
    if dtype.subdtype:
        return _dtype_mask(dtype.base) * int(dtype.itemsize // dtype.base.itemsize)
    if dtype.kind == "V" and dtype.names is not None:
        fields = [(offset, _dtype_mask(kind)) for kind, offset, *_ in dtype.fields.values()]
        return _record_mask(dtype.itemsize, fields)
    if dtype.char in "gG":
        parts = 2 if dtype.char == "G" else 1
        mask = _long_double_mask(dtype.itemsize // parts) * parts
        return mask if dtype.isnative else mask[::-1]
    return _OWN * int(dtype.itemsize)


def _ctype_mask(kind: Any) -> bytes:
    import ctypes

    size = ctypes.sizeof(kind)
    if issubclass(kind, ctypes.Array):
        return _ctype_mask(kind._type_) * int(kind._length_)
    if issubclass(kind, ctypes.Structure | ctypes.Union):
        fields = [
            (getattr(base, name).offset, _ctype_mask(field_type))
            for base in kind.__mro__
            for name, field_type, *_ in vars(base).get("_fields_", ())
        ]
        return _record_mask(size, fields)
    return _long_double_mask(size) if issubclass(kind, ctypes.c_longdouble) else _OWN * size


def _record_mask(size: int, fields: Iterable[tuple[int, bytes]]) -> bytes:
    """Fields may overlap, and a byte is the record's own if any of them has it."""
    bits = 0
    for offset, mask in fields:
        bits |= int.from_bytes(mask[: size - offset], "little") << 8 * offset
    return bits.to_bytes(size, "little")


def _long_double_mask(size: int) -> bytes:
    used = min(size, _X87_SIZE) if platform.machine() in _X86 else size
    return (_OWN * used).ljust(size, b"\0")
