"""The arithmetic of an `allreduce`. Importing this imports NumPy."""

import functools
from typing import Any

import numpy as np

from aioucx.objects import buffers

Array = np.ndarray[Any, np.dtype[Any]]

OPERATIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


class Reduction:
    """One rank's array, and an operation.

    Overflow never warns or raises, since it would do so only at the rank that has that block.

    Attributes:
        items: The array in C order. It is a copy, until `store`, if the array is not contiguous.
    """

    def __init__(self, array: object, op: str) -> None:
        self._op = op.strip().lower() if isinstance(op, str) else ""
        if self._op not in OPERATIONS:
            raise ValueError(f'op must be "sum", "prod", "min" or "max", not {op!r}')
        self._function = OPERATIONS[self._op]
        self._array = _as_array(array)
        if self._array.dtype.kind not in "biufc":
            raise TypeError(f"allreduce needs numbers, and the array has dtype {self._array.dtype}")
        if not self._array.flags.writeable:
            raise TypeError(
                f"allreduce works in place, and this {type(array).__name__} is read-only"
            )
        self.items: Array = np.ascontiguousarray(self._array).reshape(-1)
        self._spares: dict[int, Array] = {}

    @property
    def arguments(self) -> str:
        """All that the ranks must have in common."""
        return f"{len(self.items)} of {_dtype_name(self.items.dtype)}, op={self._op}"

    def to_bytes(self) -> bytes:
        return bytes(buffers.readable(self.items))

    def set_bytes(self, data: bytes | bytearray) -> None:
        self.items[:] = np.frombuffer(data, self.items.dtype)

    def merge(self, arrays: list[bytes | bytearray]) -> bytes:
        """The bytes of the result, from those of several arrays."""
        dtype = self.items.dtype
        rows = np.frombuffer(b"".join(arrays), dtype).reshape(len(arrays), len(self.items))
        with np.errstate(all="ignore"):
            self.items[:] = self._function.reduce(rows, dtype=dtype.type)
        return self.to_bytes()

    def combine(self, target: Array, other: Array) -> None:
        with np.errstate(all="ignore"):
            self._function(target, other, out=target)

    def spare(self, slot: int, length: int) -> Array:
        """Memory to receive into. A slot keeps its memory from one chunk to the next."""
        if len(self._spares.get(slot, ())) < length:
            self._spares[slot] = np.empty(length, self.items.dtype)
        return self._spares[slot][:length]

    def store(self) -> None:
        if not self._array.flags.c_contiguous:
            self._array[...] = self.items.reshape(self._array.shape)


@functools.lru_cache(64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """With its byte order, since ranks may run on different processors."""
    return f"{dtype.name} ({dtype.str})"


def _as_array(source: Any) -> Array:
    """A view of the caller's memory."""
    if isinstance(source, np.generic):
        raise _not_an_array(source)
    if isinstance(source, np.ndarray):
        if hasattr(source, "mask"):
            raise TypeError("allreduce would ignore the mask: give it the array's filled()")
        return np.asarray(source)
    if hasattr(source, "__dlpack__"):
        from aioucx.objects import dlpack

        return np.asarray(dlpack.Tensor(source, "array"))
    try:
        return np.asarray(memoryview(source))
    except TypeError:
        raise _not_an_array(source) from None


def _not_an_array(source: object) -> TypeError:
    return TypeError(
        f"allreduce works in place on an array or a tensor, and not on a "
        f"{type(source).__name__}: put a number in numpy.array([number])"
    )
