"""A worker's address: binding to it, and its packed form, a msgpack map behind a magic prefix."""

import ipaddress
import socket

import msgpack

from aioucx.api import arguments
from aioucx.api.arguments import BufferLike
from aioucx.config import Config
from aioucx.engine import WORKER_ID_SIZE, format_address
from aioucx.errors import ConnectError, DecodeError
from aioucx.net import names
from aioucx.net.udp import UdpSocket

MAGIC = b"aUCXa"
VERSION = 1


def bind(host: str, port: int, config: Config) -> UdpSocket:
    family, where = names.resolve_now(host, port)[0]
    try:
        return UdpSocket(family, where, config.socket_buffer, config.plain_socket)
    except OSError as error:
        problem = f"cannot bind to {format_address(where)}: {error.strerror}"
        raise ConnectError(error.errno, problem) from error


def public_host(given: str | None, bound: str) -> str:
    """Where peers find a worker: at this machine's name, if it is bound to a wildcard."""
    if given is None:
        return socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else bound
    if not isinstance(given, str):
        raise TypeError(f"host must be a str, not {type(given).__name__}")
    return given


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
