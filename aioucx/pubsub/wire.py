"""The messages of publish and subscribe. A tag is the protocol, its version and a kind."""

import struct
from collections.abc import Sequence

import aioucx

VERSION = 1
NAME = f"publish and subscribe version {VERSION}"

NUMBER_BITS = (1 << 48) - 1
KIND_BITS = 0xFFFF << 48


def _kind(code: int) -> int:
    return (ord("P") << 8 | VERSION << 4 | code) << 48


SUBSCRIBE = _kind(0)  # [prefixes, the subscriber's max_message_size]
SUBSCRIBED = _kind(1)  # the backlog
EVENTS = _kind(2)  # [[topic, the value's bytes], ...], with the first one's number in the tag

MAX_TOPIC = 1024  # characters, in a prefix too
MAX_PREFIXES = 1024
BATCH_SIZE = 32 * 1024  # bytes; a larger event travels alone

LIST_HEADER = struct.Struct(">BI")  # msgpack's array 32, so that encoded events need only joining
_LIST = 0xDD


async def send_events(endpoint: aioucx.Endpoint, tag: int, events: list[bytes]) -> None:
    header = LIST_HEADER.pack(_LIST, len(events))
    if len(events[0]) > BATCH_SIZE:
        await endpoint.send_vectored([header, *events], tag)
    else:
        await endpoint.send(header + b"".join(events), tag)


def check_topic(topic: object, name: str = "a topic") -> None:
    if not isinstance(topic, str):
        raise TypeError(f"{name} must be a str, not {type(topic).__name__}")
    if len(topic) > MAX_TOPIC:
        raise ValueError(f"{name} may have {MAX_TOPIC} characters, not {len(topic)}")


def check_prefixes(prefixes: Sequence[object]) -> None:
    if len(prefixes) > MAX_PREFIXES:
        raise ValueError(f"a subscription may have {MAX_PREFIXES} prefixes, not {len(prefixes)}")
    for prefix in prefixes:
        check_topic(prefix, "a prefix")
