"""The bytes of a caller's buffer, checked before anything is sent or consumed.

Each function returns a view of single bytes, which is the caller's to release.
"""

import re
import struct
from typing import Any

from aioucx.objects import gaps

BufferLike = Any
"""An object with the buffer protocol, for which Python 3.11 has no type, or with DLPack."""

_FIELD_NAMES = re.compile(":[^:]*:")  # in the format of a record
_NUMBER_SIZES = {code: struct.calcsize(code) for code in "?cbBhHiIlLqQnNefd"}


def readable(data: BufferLike, name: str = "data") -> memoryview:
    """The bytes to send for a buffer. If its items have gaps, they are a copy with zeros there."""
    if type(data) is bytes:
        return memoryview(data)
    view, mask = _bytes_and_mask(data, name)
    if mask is None:
        return view
    with view:
        return gaps.cleared(view, mask)


def in_place(buffer: BufferLike, name: str = "buffer") -> memoryview:
    """A buffer's own memory, which is never a copy."""
    view, mask = _bytes_and_mask(buffer, name)
    if mask is not None and gaps.hold_other_fields(buffer, mask):
        view.release()
        raise ValueError(
            f"{name} is a view of some fields, and its memory holds the other fields too: "
            "use an array of its own, such as numpy.zeros(view.shape, view.dtype)"
        )
    return view


def writable(buffer: BufferLike, name: str = "buffer") -> memoryview:
    """A buffer's own memory, to receive into."""
    view = in_place(buffer, name)
    if view.readonly:
        view.release()
        raise TypeError(f"{name} must be writable, and this {type(buffer).__name__} is read-only")
    return view


def gaps_in(view: memoryview, name: str) -> bytes | None:
    """The mask of a view's items, if they have gaps. It refuses items that are Python objects."""
    if _NUMBER_SIZES.get(view.format) == view.itemsize:  # ctypes gives a union the format "B"
        return None
    if "O" in _FIELD_NAMES.sub("", view.format):
        raise TypeError(f"{name} holds Python objects, whose addresses mean nothing to a peer")
    return gaps.find(view.obj)


def _bytes_and_mask(data: BufferLike, name: str) -> tuple[memoryview, bytes | None]:
    mask = None
    try:
        view = memoryview(data)
    except TypeError:
        view = _tensor_view(data, name)
    except ValueError:  # NumPy has no format for dates or for fields that overlap
        if getattr(getattr(data, "dtype", None), "hasobject", True):
            raise
        view, mask = memoryview(data.view(f"V{data.itemsize}")), gaps.find(data)
    with view:
        if not view.c_contiguous:
            raise _not_contiguous(name)
        mask = mask or gaps_in(view, name)
        if not view.nbytes:  # which `cast` refuses
            return memoryview(b"" if view.readonly else bytearray()), None
        return view.cast("B"), mask


def _tensor_view(data: object, name: str) -> memoryview:
    if not hasattr(data, "__dlpack__"):
        raise TypeError(f"{name} must be a bytes-like object, not {type(data).__name__}") from None
    from aioucx.objects import dlpack

    tensor = dlpack.Tensor(data, name)
    if not tensor.c_contiguous:
        raise _not_contiguous(name) from None
    return tensor.view()


def _not_contiguous(name: str) -> ValueError:
    return ValueError(
        f"{name} must be contiguous in C order: copy it (numpy.ascontiguousarray, or a tensor's "
        "contiguous()), or pass a Fortran-order array's transpose"
    )
