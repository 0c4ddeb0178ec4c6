"""The memory of a tensor that offers DLPack, such as torch's. This needs no NumPy.

The structures are those of `dlpack.h`. The capsule is never marked as consumed, so the tensor's
memory lives exactly as long as the capsule does.
"""

import ctypes
import functools
import math
from typing import Any

_VERSION = (1, 0)
_HOST_DEVICES = (1, 3, 11)  # the CPU, and its memory as pinned by CUDA or ROCm
_READ_ONLY, _COPIED = 1, 2  # flags
_NUMPY_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # by DLPack's type code


class _Description(ctypes.Structure):
    """`DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Description),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor:
    """Keeps a tensor's memory alive, and says how it is laid out. `numpy.asarray` takes it.

    Raises:
        TypeError: The memory is not the CPU's, or its library will not share it.
    """

    def __init__(self, source: Any, name: str) -> None:
        self._name = f"{name} is a {type(source).__name__} that"
        try:
            self._capsule = _export(source)
            tensor, flags = _open(self._capsule)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise TypeError(f"{self._name} cannot share its memory: {error}") from None
        self._itemsize, odd_bits = divmod(tensor.bits * tensor.lanes, 8)
        if odd_bits:
            raise TypeError(f"{self._name} has items which are not whole bytes")
        self._kind = _NUMPY_KINDS.get(tensor.code) if tensor.lanes == 1 else None
        self._address = (tensor.data or 0) + tensor.byte_offset
        self._readonly = bool(flags & (_READ_ONLY | _COPIED))  # a write to a copy would be lost
        self._shape = tuple(tensor.shape[: tensor.ndim])
        self._strides = tensor.strides[: tensor.ndim] if tensor.strides else None  # in items

    @property
    def c_contiguous(self) -> bool:
        if self._strides is None or 0 in self._shape:
            return True
        return all(
            length == 1 or stride == math.prod(self._shape[axis + 1 :])
            for axis, (length, stride) in enumerate(zip(self._shape, self._strides, strict=True))
        )

    def view(self) -> memoryview:
        """The bytes of a C-contiguous tensor."""
        memory = _memory_type(math.prod(self._shape) * self._itemsize).from_address(self._address)
        memory.tensor = self
        view = memoryview(memory)
        return view.toreadonly() if self._readonly else view

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._kind is None:
            raise TypeError(f"{self._name} has a dtype which NumPy lacks: convert it to float32")
        strides = self._strides and tuple(stride * self._itemsize for stride in self._strides)
        return {
            "version": 3,
            "typestr": f"={self._kind}{self._itemsize}",
            "shape": self._shape,
            "strides": strides or None,
            "data": (self._address, self._readonly),
        }


def _export(source: Any) -> object:
    device, _ = source.__dlpack_device__()
    if device not in _HOST_DEVICES:
        raise BufferError(f"it is on a device of type {int(device)}, so copy it to the CPU")
    try:
        return source.__dlpack__(max_version=_VERSION)
    except TypeError:  # which is how a library says that it is older than version 1
        return source.__dlpack__()


def _open(capsule: object) -> tuple[_Description, int]:
    """The tensor in a capsule, and its flags."""
    if _capsule_name(capsule) == b"dltensor":
        return _Description.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it has version {managed.major} of DLPack, and aioucx reads 1")
    return managed.tensor, managed.flags


@functools.lru_cache(256)
def _memory_type(size: int) -> Any:
    """Making a ctypes type costs more than sending a small tensor."""
    return ctypes.c_ubyte * size
