"""NumPy arrays and scalars in an envelope. Importing this imports NumPy.

In the value's msgpack each is a *reference*, which gives its layout, dtype and shape. Its bytes,
the *content*, follow the msgpack.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from aioucx.objects import gaps, plain

_MAX_DIMENSIONS = 64  # NumPy's own limit
_C_ORDER, _FORTRAN_ORDER, _SCALAR = "C", "F", "S"

# Other subclasses hold more than their elements: a mask, or a unit.
_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.recarray, np.matrix)

# All of a peer's text that NumPy's parser gets to see.
_TYPE_STRING = re.compile(r"[<>|]([biufcSUV]\d{1,10}|[mM]8(\[([1-9]\d{0,9})?[A-Za-z]{1,2}\])?)")

Array = np.ndarray[Any, np.dtype[Any]]


def split(item: Array | np.generic) -> tuple[bytes, memoryview]:
    """The reference and the content."""
    layout, array = _laid_out(item)
    reference = msgpack.packb([layout, _description(array.dtype), array.shape])
    return reference, _bytes_of(array.T if layout == _FORTRAN_ORDER else array)


def build(reference: bytes, take_content: Callable[[int], memoryview]) -> Any:
    """The opposite of `split`. Raises `ValueError` or `TypeError` if anything is amiss."""
    layout, description, shape = plain.unpack(reference)
    dtype, shape = _dtype(description), _shape(shape)
    return _item(layout, dtype, shape, take_content(math.prod(shape) * dtype.itemsize))


def _laid_out(item: Array | np.generic) -> tuple[str, Array]:
    if isinstance(item, np.generic):
        return _SCALAR, np.asarray(item)
    if type(item) not in _PLAIN_ARRAYS:
        raise TypeError(
            f"a {type(item).__name__} may hold more than its elements: send numpy.asarray of it"
        )
    array = np.asarray(item)
    return _FORTRAN_ORDER if array.flags.fnc else _C_ORDER, array


def _bytes_of(array: Array) -> memoryview:
    if not array.nbytes:
        return memoryview(b"")
    opaque = np.ascontiguousarray(array.view((np.void, array.itemsize)))
    content = opaque.reshape(-1).view(np.uint8).data
    mask = gaps.find(array)
    return content if mask is None else gaps.cleared(content, mask)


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
