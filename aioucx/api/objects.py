"""Ordinary Python values as messages, in msgpack. Unlike pickle, reading one runs no code."""

from typing import Any

import msgpack

from aioucx.api.message import Message
from aioucx.errors import DecodeError
from aioucx.transport.link import format_address


def encode(value: object) -> bytes:
    try:
        return msgpack.packb(value)
    except OverflowError as error:
        raise ValueError(f"msgpack cannot hold this value: {error}") from None


def decode(message: Message[bytearray]) -> Any:
    try:
        return msgpack.unpackb(message.data, strict_map_key=False)
    except (ValueError, TypeError, OverflowError) as error:
        peer = format_address(message.endpoint.peer_address)
        raise DecodeError(
            f"the message with tag {message.tag} from {peer} is not a msgpack value: {error!r}"
        ) from None
