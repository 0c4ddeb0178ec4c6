"""RPC's messages. A tag is the protocol, its version and a kind, and then a call's number.

Every reply has a receive that waits for its tag, so nothing is left unread to hold up the rest.
What bounds the traffic is the number of calls, and each stream's window.
"""

import aioucx

VERSION = 1
NAME = f"RPC version {VERSION}"

NUMBER_BITS = (1 << 48) - 1
KIND_BITS = 0xFFFF << 48


def _kind(code: int) -> int:
    return (ord("R") << 8 | VERSION << 4 | code) << 48


# From the client.
HELLO = _kind(0)
CALL = _kind(1)  # [name, args, kwargs], or nothing if that follows as a BODY
OPEN = _kind(2)  # the same, for a stream
BODY = _kind(3)  # is received beside other calls, so that they need not wait for it
MORE = _kind(4)  # the bytes by which a stream's window grows
CANCEL = _kind(5)  # is answered by an empty REPLY, once the method has ended
# From the server.
WELCOME = _kind(6)  # max_calls
REPLY = _kind(7)  # [a result or an item], [an error's type, its text], or [] at a stream's end
GOODBYE = _kind(8)  # start no more calls here, and close when the others have ended

LARGEST_INLINE = 64 * 1024  # bytes; up to here a send needs no receive
WINDOW = 256 * 1024  # bytes of a stream's items that the client's program has not yet taken
MAX_WINDOW = 16 * 1024 * 1024  # to which that grows, for a quick reader on a long path
ITEM_COST = 256  # bytes of the window that an item takes beside its own

END = b"\x90"  # [] in msgpack
_ERROR = b"\x92"  # how a list of two begins


def ends_stream(reply: bytearray) -> bool:
    return reply.startswith((END, _ERROR))


def pack_count(count: int) -> bytes:
    return count.to_bytes(8, "little")


def unpack_count(data: bytearray) -> int:
    return int.from_bytes(data[:8], "little")


async def send_request(endpoint: aioucx.Endpoint, tag: int, request: bytes) -> None:
    if len(request) <= LARGEST_INLINE:
        await endpoint.send(request, tag)
    else:
        await endpoint.send(b"", tag)
        await endpoint.send(request, BODY | tag & NUMBER_BITS)
