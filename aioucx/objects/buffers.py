"""The bytes of a caller's buffer, checked before anything is sent or consumed."""

import re
from typing import Any

BufferLike = Any
"""An object with the buffer protocol, for which Python 3.11 has no type."""

_FIELD_NAMES = re.compile(":[^:]*:")  # in the format of a record


def readable(data: BufferLike, name: str = "data") -> memoryview:
    """A view of a buffer's bytes, which is the caller's to release."""
    try:
        view = memoryview(data)
    except TypeError:
        raise TypeError(f"{name} must be a bytes-like object, not {type(data).__name__}") from None
    except ValueError:  # NumPy has no format for its dates, but they are plain bytes all the same
        if getattr(getattr(data, "dtype", None), "hasobject", True):
            raise
        view = memoryview(data.view(f"V{data.itemsize}"))
    with view:
        if not view.c_contiguous:
            raise ValueError(
                f"{name} must be contiguous in C order: copy it (numpy.ascontiguousarray), or "
                "pass a Fortran-order array's transpose"
            )
        if "O" in view.format and "O" in _FIELD_NAMES.sub("", view.format):
            raise TypeError(f"{name} holds Python objects, whose addresses mean nothing to a peer")
        if not view.nbytes:  # which `cast` refuses
            return memoryview(b"" if view.readonly else bytearray())
        return view.cast("B")


def writable(buffer: BufferLike, name: str = "buffer") -> memoryview:
    view = readable(buffer, name)
    if view.readonly:
        view.release()
        raise TypeError(f"{name} must be writable, and this {type(buffer).__name__} is read-only")
    return view
