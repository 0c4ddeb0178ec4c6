"""Remote memory access: mapped regions, their keys, and the arguments of each access."""

from typing import Self, SupportsIndex

from aioucx.base import arguments
from aioucx.base.arguments import BufferLike
from aioucx.engine import ATOMIC_WIDTHS, KEY_SIZE, RMA_OPERATIONS, Access
from aioucx.errors import DecodeError
from aioucx.objects.buffers import in_place
from aioucx.runtime.driver import Driver

KEY_MAGIC = b"aUCXk"
KEY_VERSION = 1
_ATOMICS = RMA_OPERATIONS[2:]


class Region:
    """A buffer that any peer with its key can reach. A context manager that unmaps it.

    Attributes:
        key: The packed key, which is unguessable. Send it to peers in any way.
    """

    def __init__(
        self, driver: Driver, buffer: BufferLike, read: bool, write: bool, guarded: bool
    ) -> None:
        view = arguments.writable(buffer) if write else in_place(buffer)
        self._driver = driver
        self._secret = driver.guard.run(driver.engine.map, view, read, write, guarded)
        self.key: bytes = KEY_MAGIC + bytes([KEY_VERSION]) + self._secret

    def unmap(self) -> None:
        """Revoke the key, fail accesses that are under way, and release the buffer."""
        self._driver.end(self._driver.engine.unmap, self._secret)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unmap()


def transfer(name: str, view: memoryview, key: BufferLike, offset: int) -> Access:
    """A put from this view, or a get into it."""
    access = Access(name, _unpack_key(key), arguments.unsigned(offset, "offset"), len(view))
    if name == "put":
        access.source = view
    else:
        access.target = view
    return access


def atomic(
    op: str, key: BufferLike, offset: int, value: int, width: int, compare: int | None
) -> Access:
    name = str(op).strip().lower()
    if name not in _ATOMICS:
        raise ValueError(f"op must be one of {', '.join(_ATOMICS)}, not {op!r}")
    if width not in ATOMIC_WIDTHS:
        raise ValueError(f"width must be 4 or 8 bytes, not {width!r}")
    if (name == "cswap") != (compare is not None):
        raise ValueError("compare is required for cswap, and not allowed for any other op")
    operands = _word(value, "value", width), _word(compare or 0, "compare", width)
    return Access(name, _unpack_key(key), arguments.unsigned(offset, "offset"), width, *operands)


def _word(value: int, name: str, width: int) -> int:
    """An operand, with a negative one in two's complement."""
    bits = 8 * width
    if isinstance(value, SupportsIndex) and -(1 << bits - 1) <= int(value) < 0:
        value = int(value) + (1 << bits)
    return arguments.unsigned(value, name, bits)


def _unpack_key(key: BufferLike) -> bytes:
    packed = bytes(arguments.readable(key, "key"))
    match [*packed[len(KEY_MAGIC) :]] if packed.startswith(KEY_MAGIC) else []:
        case [version, *_] if version != KEY_VERSION:
            raise DecodeError(f"key has format version {version}; this release reads {KEY_VERSION}")
        case [_, *secret] if len(secret) == KEY_SIZE:
            return bytes(secret)
    raise DecodeError("key is not the packed key of an aioucx region")
