"""A worker's address: binding to it, and its packed form, a msgpack map behind a magic prefix."""

import ipaddress

import msgpack

from aioucx.base import arguments
from aioucx.base.arguments import BufferLike
from aioucx.config import Config
from aioucx.engine import WORKER_ID_SIZE, format_address
from aioucx.errors import ConnectError, DecodeError
from aioucx.net.udp import UdpSocket
from aioucx.runtime.system import System

MAGIC = b"aUCXa"
VERSION = 1


def bind(world: System, host: str, port: int, config: Config, reuse_port: bool) -> UdpSocket:
    candidate = world.resolve(host, port)[0]
    try:
        return (world.bind_shared if reuse_port else world.bind)(candidate, config)
    except OSError as error:
        problem = f"cannot bind to {format_address(candidate[1])}: {error.strerror}"
        raise ConnectError(error.errno, problem) from error


def public_host(world: System, given: str | None, bound: str) -> str:
    """Where peers find a worker: at this machine's name, if it is bound to a wildcard."""
    if given is None:
        return world.host_name() if ipaddress.ip_address(bound).is_unspecified else bound
    return arguments.text(given, "host")


def pack(host: str, port: int, worker_id: bytes) -> bytes:
    return MAGIC + msgpack.packb({"version": VERSION, "host": host, "port": port, "id": worker_id})


def _unpack(data: bytes) -> object:
    return msgpack.unpackb(data, max_array_len=0)  # whose claimed length would be allocated


def unpack(packed: BufferLike) -> tuple[str, int, bytes]:
    data = bytes(arguments.readable(packed, "address"))
    try:
        fields = _unpack(data[len(MAGIC) :]) if data.startswith(MAGIC) else None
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
