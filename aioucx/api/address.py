"""Packed worker addresses: a msgpack map behind a magic prefix."""

import msgpack

from aioucx.api import arguments
from aioucx.api.arguments import BufferLike
from aioucx.engine import WORKER_ID_SIZE
from aioucx.errors import DecodeError

MAGIC = b"aUCXa"
VERSION = 1


def pack(host: str, port: int, worker_id: bytes) -> bytes:
    return MAGIC + msgpack.packb({"version": VERSION, "host": host, "port": port, "id": worker_id})


def unpack(packed: BufferLike) -> tuple[str, int, bytes]:
    data = bytes(arguments.readable(packed, "address"))
    try:
        fields = msgpack.unpackb(data[len(MAGIC) :]) if data.startswith(MAGIC) else None
    except (ValueError, TypeError):
        fields = None
    match fields:
        case {"version": int(version)} if version != VERSION:
            raise DecodeError(
                f"the address has format version {version}; this release reads {VERSION}"
            )
        case {"version": _, "host": str(host), "port": int(port), "id": bytes(worker_id)} if (
            0 < port <= 0xFFFF and len(worker_id) == WORKER_ID_SIZE
        ):
            return host, port, worker_id
    raise DecodeError("that is not the packed address of an aioucx worker")
