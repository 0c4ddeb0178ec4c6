"""The fuzz target for objects. Random bytes would never spell a type's name, so they choose one."""

import contextlib
import io
import struct
from dataclasses import dataclass
from unittest import mock

import msgpack

from aioucx import DecodeError, objects
from aioucx.objects import registry, standard

NAMES = [(-127, name) for name in standard.BY_NAME] + [(-126, "Pair"), (-126, "Unknown")]
LEAVES = [None, True, -1, 2026, 2**63, 1.5, "UTC", "../x", "1e999", "sNaN", "left", bytes(16)]


@dataclass(frozen=True)
class Pair:
    left: object
    right: object = None


def fuzz_objects(data):
    """Whatever arrives is a `DecodeError`, or a value that can be sent on."""
    document = msgpack.packb(_near_value(io.BytesIO(data), 6))
    with mock.patch.multiple(registry, by_class={}, by_name={}):
        objects.register(Pair)
        for message in data, _in_envelope(data), _in_envelope(document):
            with contextlib.suppress(DecodeError):
                objects.encode(objects.decode(message))


def _in_envelope(document):
    return struct.pack("<BB6xQ", 0xC1, 1, len(document)) + document


def _near_value(script, depth):
    kind, choice = script.read(2).ljust(2, b"\0")
    code, name = NAMES[choice % len(NAMES)]
    extension = msgpack.ExtType._make((code, name.encode()))
    match kind % 8 if depth else 0:
        case 0 | 1:
            return choice % 13
        case 2:
            return LEAVES[choice % len(LEAVES)] if choice < 240 else extension
        case 3 | 4:
            return [_near_value(script, depth - 1) for _ in range(choice % 10)]
        case 5:
            return {"left": _near_value(script, depth - 1)}
    return {extension: _near_value(script, depth - 1)}
