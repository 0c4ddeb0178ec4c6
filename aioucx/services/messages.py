"""What the two protocols have in common: the layout of a tag, values, and refusals."""

import contextlib
from typing import Any

import aioucx
from aioucx import objects

NUMBER_BITS = (1 << 48) - 1
KIND_BITS = 0xFFFF << 48

REFUSED = KIND_BITS
"""The tag of a server's last words to a peer that it will not serve, in every version."""

MAX_ANSWER = 8 * 1024  # bytes in the answer to a greeting

_PROTOCOLS = {ord("R"): "RPC", ord("P"): "publish and subscribe"}  # by a tag's top byte


class ProtocolError(Exception):
    """The peer broke the rules, so its connection ends."""


def kind_tag(letter: str, version: int, code: int) -> int:
    """The top of a tag: a protocol's letter and version, and a kind of message."""
    return (ord(letter) << 8 | version << 4 | code) << 48


def unexpected(tag: int, expected: str) -> ProtocolError:
    """The error for a message that the protocol has no place for."""
    return ProtocolError(f"expected {expected}, and got a message with tag {tag:#x}")


def wrong_greeting(tag: int, expected: str) -> ProtocolError:
    """The error for a client of another protocol or version."""
    if (name := _PROTOCOLS.get(tag >> 56)) is None:
        return unexpected(tag, expected)
    theirs = f"{name} version {tag >> 52 & 0xF}"
    if theirs == expected:
        return unexpected(tag, expected)
    return ProtocolError(f"this port serves {expected}, and the client speaks {theirs}")


def encode(value: object) -> bytes:
    """A value as it is now. The parts of `objects.encode` would follow its arrays' changes."""
    return b"".join(objects.encode(value))


def decode(data: bytes | bytearray, what: str) -> Any:
    try:
        return objects.decode(data)
    except aioucx.DecodeError as error:
        raise aioucx.DecodeError(f"{what} is {error}") from None


async def send_quietly(endpoint: aioucx.Endpoint, data: bytes | bytearray, tag: int) -> None:
    """Send on a connection whose end a receive will report."""
    with contextlib.suppress(ConnectionError):
        await endpoint.send(data, tag)


def address_name(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host and "[" not in host else f"{host}:{port}"


def peer_name(endpoint: aioucx.Endpoint) -> str:
    return address_name(*endpoint.peer_address)
