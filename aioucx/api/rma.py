"""Remote memory access: mapped regions and their keys, and put, get and atomics."""

from typing import Self, SupportsIndex

from aioucx.api import arguments
from aioucx.api.arguments import BufferLike
from aioucx.api.conduit import Conduit
from aioucx.engine.context import Context
from aioucx.errors import DecodeError
from aioucx.protocol.rma_initiator import Access
from aioucx.protocol.rma_target import ATOMIC_WIDTHS, Mapping
from aioucx.wire.frames import KEY_SIZE, RMA_OPERATIONS

KEY_MAGIC = b"aUCXk"
KEY_VERSION = 1
_ATOMICS = RMA_OPERATIONS[2:]


class Region:
    """A buffer that any peer with its key can reach. A context manager that unmaps it.

    Attributes:
        key: The packed key, which is unguessable. Send it to peers in any way.
    """

    def __init__(self, context: Context, buffer: BufferLike, read: bool, write: bool) -> None:
        view = arguments.writable(buffer) if write else arguments.readable(buffer, "buffer")
        self._secret = context.random_bytes(KEY_SIZE)
        self._mappings = context.domain.mappings
        self._mappings[self._secret] = Mapping(view, read, write)
        self.key: bytes = KEY_MAGIC + bytes([KEY_VERSION]) + self._secret

    def unmap(self) -> None:
        """End the key, fail accesses that are under way, and never touch the buffer again."""
        if mapping := self._mappings.pop(self._secret, None):
            mapping.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unmap()


async def put(conduit: Conduit, data: BufferLike, key: BufferLike, offset: int) -> None:
    with arguments.readable(data) as view:
        access = Access("put", _unpack_key(key), arguments.unsigned(offset, "offset"), len(view))
        access.source = view
        await _perform(conduit, access)


async def get(conduit: Conduit, buffer: BufferLike, key: BufferLike, offset: int) -> None:
    with arguments.writable(buffer) as view:
        access = Access("get", _unpack_key(key), arguments.unsigned(offset, "offset"), len(view))
        access.target = view
        await _perform(conduit, access)


async def atomic(
    conduit: Conduit,
    op: str,
    key: BufferLike,
    offset: int,
    value: int,
    width: int,
    compare: int | None,
) -> int:
    name = str(op).strip().lower()
    if name not in _ATOMICS:
        raise ValueError(f"op must be one of {', '.join(_ATOMICS)}, not {op!r}")
    if width not in ATOMIC_WIDTHS:
        raise ValueError(f"width must be 4 or 8 bytes, not {width!r}")
    if (name == "cswap") != (compare is not None):
        raise ValueError("compare goes with cswap, and with no other op")
    operands = _word(value, "value", width), _word(compare or 0, "compare", width)
    access = Access(name, _unpack_key(key), arguments.unsigned(offset, "offset"), width, *operands)
    await _perform(conduit, access)
    return access.value


async def _perform(conduit: Conduit, access: Access) -> None:
    session = conduit.session()
    if session.sender.refusal is not None:
        conduit.tell(session.sender.refusal)
    session.initiator.start(access)
    try:
        conduit.dispatch()
        await conduit.wait(access)
    except BaseException:
        session.initiator.cancel(access)
        if access.transfer is not None:
            conduit.connection.copy_borrowed_buffers()
        raise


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
