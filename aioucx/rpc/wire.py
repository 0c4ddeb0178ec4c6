"""RPC's messages. A tag is the protocol, its version and a kind, and then a call's number.

A request, a result and an item are encoded objects. A result or an item is `[value]`.

Every reply has a receive that waits for its tag, and the server reads or declines all that comes,
so nothing is left unread to hold up the rest.
"""

import struct
from typing import Any, NamedTuple

import aioucx
from aioucx.services.messages import ProtocolError, decode, encode, kind_tag

VERSION = 2
NAME = f"RPC version {VERSION}"

# From the client.
# The first HELLO is nil. An empty one precedes a call after a silence, so that a restart fails no
# call, and an empty WELCOME answers that.
HELLO = kind_tag("R", VERSION, 0)
PART = kind_tag("R", VERSION, 3)  # a request, or an item of an upload
LARGE_PART = kind_tag("R", VERSION, 4)  # the size of a part that follows as a BODY
BODY = kind_tag("R", VERSION, 5)  # is received beside other calls, which need not wait for it
MORE = kind_tag("R", VERSION, 6)  # a GRANT for a stream
CANCEL = kind_tag("R", VERSION, 7)  # is answered by an empty REPLY, once the method has ended
CALL = kind_tag("R", VERSION, 12)  # a request, [name, args, kwargs], unless a part brings that
OPEN = kind_tag("R", VERSION, 13)  # the same, for a stream
HEADER_BIT = 2 << 48  # in a CALL or OPEN: a header follows
STREAMS = frozenset({OPEN, OPEN | HEADER_BIT})
CALLS = STREAMS | {CALL, CALL | HEADER_BIT}
# From the server.
WELCOME = kind_tag("R", VERSION, 8)  # max_calls
REPLY = kind_tag("R", VERSION, 9)  # [value], or it begins with one of the bytes below
GOODBYE = kind_tag("R", VERSION, 10)  # start no more calls here, and close after the others

# The first two are how msgpack begins a list of that length.
END = b"\x90"  # of a stream or an upload
ERROR = b"\x95"  # [type name, text, class names, args, attributes]; our own name no classes
EXPIRED = b"\x01"  # the call's time ran out
RESEND = b"\x02"  # there was no room for the request, and now there is: send it as a PART
GRANTED = b"\x03"  # then an UPLOAD_GRANT; an upload begins with no room
ENDINGS = END, ERROR, EXPIRED

GRANT = struct.Struct("<QQ")  # the bytes and the items by which a window grows
UPLOAD_GRANT = struct.Struct("<QQ")  # which of the call's uploads, and the bytes
SIZE = struct.Struct("<Q")

LARGEST_INLINE = 60 * 1024  # bytes of a request or an item that needs no BODY
MAX_METADATA = 8 * 1024  # bytes
MAX_UPLOADS = 16  # of one call
LARGEST_MESSAGE = 2 * LARGEST_INLINE  # bytes, with a header; only a BODY has more

_HEADER_SIZE = struct.Struct("<H")


class Header(NamedTuple):
    """What is known of a call only as it leaves. It comes last, so that arrays stay aligned."""

    time_left: float | None
    metadata: dict[str, Any]
    size: int
    """That of a request which follows as a part, or 0."""
    read_ahead: int | None
    uploads: list[int | str]
    """The arguments that are iterators. Their numbers are those after the call's."""

    def pack(self) -> bytes:
        packed = encode(tuple(self))
        return packed + _HEADER_SIZE.pack(len(packed))


EMPTY_HEADER = Header(None, {}, 0, None, [])


def take_header(data: bytearray) -> Header:
    """Remove the header from the end of a call's first message, which leaves the request."""
    start = len(data) - 2 - int.from_bytes(data[-2:], "little")
    if start < 0:
        raise aioucx.DecodeError("the call is not as long as its header")
    fields = decode(data[start:-2], "the call's header")
    del data[start:]
    match fields:
        case [float() | None, dict(), int(), int() | None, list()]:
            header = Header(*fields)
            if _is_sound(header):
                return header
    raise aioucx.DecodeError("the call is not followed by a sound header")


def _is_sound(header: Header) -> bool:
    return (
        (header.time_left is None or header.time_left >= 0)
        and {str}.issuperset(map(type, header.metadata))
        and header.size >= 0
        and (header.read_ahead is None or header.read_ahead > 0)
        and len(header.uploads) <= MAX_UPLOADS
        and {int, str}.issuperset(map(type, header.uploads))
    )


def unpack(layout: struct.Struct, data: bytearray | Exception) -> tuple[int, ...]:
    if isinstance(data, Exception) or len(data) != layout.size:
        raise ProtocolError(f"expected a message of {layout.size} bytes")
    return layout.unpack(data)


async def send_part(endpoint: aioucx.Endpoint, number: int, data: bytes) -> None:
    if len(data) <= LARGEST_INLINE:
        await endpoint.send(data, PART | number)
    else:
        await endpoint.send(SIZE.pack(len(data)), LARGE_PART | number)
        await endpoint.send(data, BODY | number)
