"""The envelope of a value with NumPy arrays or scalars. Importing this imports NumPy.

A header is followed by the value in msgpack, in which each array is an extension that gives its
dtype and shape, and then by the arrays' bytes in the same order, each aligned.
"""

import functools
import math
import re
import struct
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

VERSION = 1
_HEADER = struct.Struct("<cB6xQ")  # the mark, the version, and the size of the msgpack
_ALIGNMENT = 16  # bytes: the most that a dtype needs, and what `malloc` gives a bytearray
_LEAST_LENT = 1 << 14  # bytes: copying a smaller array costs less than a part of its own
_MAX_DIMENSIONS = 64  # NumPy's own limit

# `msgpack.ExtType` refuses negative codes, so no extension of a user's is taken for ours.
_EXTENSION = -128
_C_ORDER, _FORTRAN_ORDER, _SCALAR = "C", "F", "S"

# Other subclasses hold more than their elements: a mask, or a unit.
_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.recarray, np.matrix)

# All of a peer's text that NumPy's parser gets to see.
_TYPE_STRING = re.compile(r"[<>|]([biufcSUV]\d{1,10}|[mM]8(\[([1-9]\d{0,9})?[A-Za-z]{1,2}\])?)")

Array = np.ndarray[Any, np.dtype[Any]]


def pack(value: object, mark: bytes) -> list[bytes | memoryview]:
    contents: list[memoryview] = []

    def refer(item: object) -> msgpack.ExtType:
        layout, array = _laid_out(item)
        reference = msgpack.packb([layout, _description(array.dtype), array.shape])
        contents.append(_bytes_of(array.T if layout == _FORTRAN_ORDER else array))
        return msgpack.ExtType._make((_EXTENSION, reference))

    document = msgpack.packb(value, default=refer)
    parts: list[bytes | memoryview] = []
    copied: list[bytes | memoryview] = [_HEADER.pack(mark, VERSION, len(document)), document]
    size = _HEADER.size + len(document)
    for content in contents:
        padding = -size % _ALIGNMENT
        size += padding + len(content)
        copied.append(bytes(padding))
        if len(content) < _LEAST_LENT:
            copied.append(content)
        else:
            parts += b"".join(copied), content
            copied.clear()
    parts.append(b"".join(copied))
    return [part for part in parts if part]


def unpack(
    data: bytearray, read_msgpack: Callable[[memoryview, Callable[[int, bytes], Any]], Any]
) -> Any:
    """The value in an envelope. Raises `ValueError` or `TypeError` if anything is amiss."""
    if len(data) < _HEADER.size:
        raise ValueError("an envelope is cut short")
    _, version, document_size = _HEADER.unpack_from(data)
    if version != VERSION:
        raise ValueError(f"an envelope has version {version}, and this aioucx reads {VERSION}")
    view = memoryview(data)
    end = _HEADER.size + document_size

    def resolve(code: int, reference: bytes) -> Any:
        nonlocal end
        if code != _EXTENSION:
            return msgpack.ExtType(code, reference)
        layout, description, shape = msgpack.unpackb(reference)
        dtype, shape = _dtype(description), _shape(shape)
        start = end + -end % _ALIGNMENT
        end = start + math.prod(shape) * dtype.itemsize
        if end > len(data):
            raise ValueError(f"an array needs more than the {len(data)} bytes that came")
        return _item(layout, dtype, shape, view[start:end])

    value = read_msgpack(view[_HEADER.size : end], resolve)
    if end != len(data):
        raise ValueError(f"an envelope describes {end} bytes, and {len(data)} came")
    return value


def _laid_out(item: object) -> tuple[str, Array]:
    if isinstance(item, np.generic):
        return _SCALAR, np.asarray(item)
    if isinstance(item, int):  # msgpack offers those that are too large for it
        raise OverflowError("Integer value out of range")
    if not isinstance(item, np.ndarray):
        raise TypeError(f"can not serialize {type(item).__name__!r} object")
    if type(item) not in _PLAIN_ARRAYS:
        raise TypeError(
            f"a {type(item).__name__} may hold more than its elements: send numpy.asarray of it"
        )
    array = np.asarray(item)
    return _FORTRAN_ORDER if array.flags.fnc else _C_ORDER, array


def _bytes_of(array: Array) -> memoryview:
    if not array.nbytes:
        return memoryview(b"")
    # As opaque items, a copy has no gaps between fields for stale memory to show through.
    opaque = np.ascontiguousarray(array.view((np.void, array.itemsize)))
    return opaque.reshape(-1).view(np.uint8).data


def _item(layout: object, dtype: np.dtype[Any], shape: tuple[int, ...], content: memoryview) -> Any:
    if dtype.subdtype:
        raise ValueError("only a field's dtype may have a shape")
    if layout == _SCALAR and not shape and dtype.kind not in "SU":
        # Over read-only bytes even a record is hashable, as it must be if it is a key.
        return np.ndarray((), dtype, bytes(content))[()]
    if layout not in (_C_ORDER, _FORTRAN_ORDER):
        raise ValueError("an array has an unknown layout")
    # `frombuffer` keeps the bytearray from being resized under the array, as `ndarray` does not.
    memory = np.frombuffer(content, np.uint8)
    array = np.ndarray(shape, dtype, memory, order="F" if layout == _FORTRAN_ORDER else "C")
    return array if array.flags.aligned else array.copy("K")


def _description(dtype: np.dtype[Any]) -> object:
    if dtype.hasobject:
        raise TypeError(f"an array of dtype {dtype} holds Python objects, which cannot travel")
    if dtype.subdtype:
        return [_description(dtype.base), list(dtype.shape)]
    if dtype.names is None or dtype.fields is None:
        return _type_string(dtype)
    fields = []
    for name in dtype.names:
        kind, offset, *titles = dtype.fields[name]
        if not all(isinstance(title, str) for title in titles):
            raise TypeError(f"the title of the field {name!r} must be text")
        fields.append([name, _description(kind), offset, titles[0] if titles else None])
    return [fields, dtype.itemsize, dtype.isalignedstruct]


@functools.lru_cache(256)
def _type_string(dtype: np.dtype[Any]) -> str:
    if not _TYPE_STRING.fullmatch(dtype.str) or np.dtype(dtype.str) != dtype:
        raise TypeError(f"the dtype {dtype} is not one of NumPy's own, so it cannot travel")
    return dtype.str


def _dtype(description: object) -> np.dtype[Any]:
    match description:
        case str() if _TYPE_STRING.fullmatch(description):
            return np.dtype(description)
        case [base, shape]:
            return np.dtype((_dtype(base), _shape(shape)))
        case [list(fields), int(itemsize), bool(aligned)]:
            return _record(fields, itemsize, aligned)
    raise ValueError("an array has a dtype that is not allowed")


def _record(fields: list[Any], itemsize: int, aligned: bool) -> np.dtype[Any]:
    columns: Any = {"names": [], "formats": [], "offsets": [], "titles": [], "itemsize": itemsize}
    for field in fields:
        match field:
            case [str(name), description, int(offset), str() | None as title]:
                kind = _dtype(description)
            case _:
                raise ValueError("a record has a malformed field")
        if not 0 <= offset <= itemsize - kind.itemsize:
            raise ValueError("a field lies outside its record")
        columns["names"].append(name)
        columns["formats"].append(kind)
        columns["offsets"].append(offset)
        columns["titles"].append(title)
    dtype: np.dtype[Any] = np.dtype(columns, align=aligned)
    return dtype


def _shape(shape: object) -> tuple[int, ...]:
    if (
        not isinstance(shape, list)
        or len(shape) > _MAX_DIMENSIONS
        or not all(type(length) is int and length >= 0 for length in shape)
    ):
        raise ValueError("an array has a malformed shape")
    return tuple(shape)
