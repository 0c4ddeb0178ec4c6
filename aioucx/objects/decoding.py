"""From a message to its value."""

from typing import Any

import msgpack

from aioucx.errors import DecodeError
from aioucx.objects import envelope, plain, registry, standard
from aioucx.objects.envelope import Envelope
from aioucx.objects.plain import UNCHECKED_LENGTH
from aioucx.objects.standard import Codec

_MALFORMED = ValueError, TypeError, OverflowError, RecursionError


def decode(data: bytes | bytearray | memoryview) -> Any:
    """The value that a message holds. If `data` is a `bytearray`, its arrays are views of that.

    Raises:
        DecodeError: `data` is not an encoded value.
    """
    try:
        return msgpack.unpackb(data, strict_map_key=False, max_array_len=UNCHECKED_LENGTH)
    except (*_MALFORMED, BufferError):
        pass  # Looking for the rarer cases only now costs the usual one nothing.
    if not isinstance(data, bytes | bytearray):
        data = bytearray(memoryview(data))
    try:
        if not data or data[0] != envelope.MARK[0]:
            return plain.unpack(data)
        return _Decoder(data if isinstance(data, bytearray) else bytearray(data)).read()
    except DecodeError:
        raise
    except ImportError as error:
        raise DecodeError(f"not a value that can be read without NumPy: {error}") from None
    except _MALFORMED as error:
        raise DecodeError(f"not a msgpack value: {error!r:.200}") from None


class _Decoder:
    """Reads one envelope. A typed value in it is a map of one pair: a type's name, and a state."""

    def __init__(self, data: bytearray) -> None:
        self._envelope = Envelope(data)
        self._names_without_state = 0

    def read(self) -> Any:
        value = plain.unpack_with_hooks(self._envelope.document, self._extension, self._map)
        self._envelope.check_used_up()
        if self._names_without_state:
            raise ValueError("expected a value, and found a type's name")
        return value

    def _extension(self, code: int, data: bytes) -> Any:
        if code == envelope.ARRAY:
            from aioucx.objects import arrays

            return arrays.build(data, self._envelope.take_content)
        if code not in (envelope.STANDARD_TYPE, envelope.REGISTERED_TYPE):
            return msgpack.ExtType(code, data)
        name = data.decode()
        self._names_without_state += 1
        if code == envelope.STANDARD_TYPE:
            if name not in standard.BY_NAME:
                raise ValueError(f"this aioucx has no built-in type {name!r}")
            return standard.BY_NAME[name]
        if name not in registry.by_name:
            raise DecodeError(
                f"not a value that this process can build: no type is registered as {name!r:.200}, "
                "so call aioucx.objects.register for it here too"
            )
        return registry.by_name[name]

    def _map(self, pairs: list[tuple[Any, Any]]) -> Any:
        if len(pairs) != 1 or type(pairs[0][0]) is not Codec:
            return plain.dict_with_any_keys(pairs)
        [(codec, state)] = pairs
        self._names_without_state -= 1
        try:
            return codec.decode(state)
        except Exception as error:  # the state is the peer's, and the function may be anyone's
            raise DecodeError(f"not a valid {codec.name}: {error!r:.200}") from error
