"""The greeting: each side's first record in a TLS session. Frames follow it."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

import msgpack

from aioucx.wire.frames import BrokenStreamError
from aioucx.wire.handshake import MAX_ARRAY_LENGTH

SECRET_SIZE = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class Greeting:
    """A msgpack map. The client's comes first, and the server's answers it.

    Attributes:
        client: The parameters of the CONFIRM, as the sender sent or received them in the clear.
        server: Those of the ACCEPT.
        secret: From the client, in a connection's first session.
        proof: In each later session: that the sender has that secret.
        asked: Whether the sender's program called for the reset that began this session.
        refusal: From the server: why the client is not let in after all.
        refusal_code: The number of that refusal.
    """

    client: bytes = b""
    server: bytes = b""
    secret: bytes = field(default=b"", repr=False)
    proof: bytes = b""
    asked: bool = False
    refusal: bytes = b""
    refusal_code: int = 0

    def pack(self) -> bytes:
        return msgpack.packb({name: value for name, value in asdict(self).items() if value})

    @classmethod
    def unpack(cls, record: bytes) -> Self:
        """Unknown keys are ignored, and a missing one has its default."""
        try:
            given: Any = msgpack.unpackb(record, max_array_len=MAX_ARRAY_LENGTH)
        except (ValueError, TypeError):
            given = None
        if isinstance(given, dict):
            values = {each.name: given.get(each.name, each.default) for each in fields(cls)}
            if all(type(values[each.name]) is type(each.default) for each in fields(cls)):
                return cls(**values)
        raise BrokenStreamError("its first TLS record is no greeting")
