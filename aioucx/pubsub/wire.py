"""The messages of publish and subscribe. A tag is the protocol, its version and a kind.

Events are numbered for each subscriber, so a gap in the numbers is a loss.
"""

import struct
from collections.abc import Sequence

import aioucx
from aioucx import objects
from aioucx.services.messages import kind_tag

VERSION = 2
NAME = f"publish and subscribe version {VERSION}"

# From the subscriber.
SUBSCRIBE = kind_tag("P", VERSION, 0)  # [prefixes, its max_message_size]
CHANGE = kind_tag("P", VERSION, 1)  # the new prefixes, with the change's number in the tag
TAKEN = kind_tag("P", VERSION, 2)  # the tag has the number after the last event that it has read
# From the publisher.
SUBSCRIBED = kind_tag("P", VERSION, 3)  # the backlog
CHANGED = kind_tag("P", VERSION, 4)  # answers the CHANGE with the same number
EVENT = kind_tag("P", VERSION, 8)  # one event, with its number in the tag; and these bits:
BATCH_BIT = 1 << 48  # it is a list of events, and the number is the first one's
EXTRA_BIT = 2 << 48  # they are retained ones, which come on top of the backlog

MAX_TOPIC = 1024  # characters, in a prefix too
MAX_PREFIXES = 1024
BATCH_SIZE = 64 * 1024  # of events' costs; a larger event travels alone, and is not copied for that

# An event is its value, its topic and this. So a value that a subscriber cannot read costs it no
# other event, and a large one is decoded where it arrived, with its arrays aligned.
_TRAILER = struct.Struct("<H?")  # the topic's size, and whether the event is retained

Packed = bytes | bytearray


class Unreadable(bytes):
    """Takes the place of an event at a subscriber, and has the error to raise in its turn."""

    error: Exception


def unreadable(error: Exception) -> Unreadable:
    event = Unreadable()
    event.error = error.with_traceback(None)
    return event


def pack_event(topic: str, value: object, retain: bool) -> bytes:
    name = topic.encode()
    return b"".join([*objects.encode(value), name, _TRAILER.pack(len(name), retain)])


def unpack_event(event: Packed) -> tuple[str, Packed]:
    """Its topic and its encoded value. A `bytearray` is cut down to that value, and not copied."""
    try:
        start = len(event) - 3 - (event[-3] | event[-2] << 8)
        if start > 0:
            topic = event[start:-3].decode()
            if isinstance(event, bytes):
                return topic, event[:start]
            del event[start:]
            return topic, event
    except (IndexError, UnicodeError):
        pass
    if isinstance(event, Unreadable):
        raise event.error
    raise aioucx.DecodeError("an event is not a topic and a value")


def retained_topic(event: Packed) -> str | None:
    """The event's topic, if it is retained."""
    if not event.endswith(b"\1"):
        return None
    return event[-3 - int.from_bytes(event[-3:-1], "little") : -3].decode(errors="replace")


def check_topic(topic: object, name: str = "a topic") -> None:
    if not isinstance(topic, str):
        raise TypeError(f"{name} must be a str, not {type(topic).__name__}")
    if len(topic) > MAX_TOPIC:
        raise ValueError(f"{name} may have {MAX_TOPIC} characters, not {len(topic)}")


def check_prefixes(prefixes: Sequence[object]) -> None:
    if len(prefixes) > MAX_PREFIXES:
        raise ValueError(f"a subscription may have {MAX_PREFIXES} prefixes, not {len(prefixes)}")
    for prefix in prefixes:
        if isinstance(prefix, list | tuple | set):
            kind = type(prefix).__name__
            raise TypeError(f"a prefix must be a str, not {kind}: pass several as *prefixes")
        check_topic(prefix, "a prefix")
        str(prefix).encode()  # which a lone surrogate cannot be
