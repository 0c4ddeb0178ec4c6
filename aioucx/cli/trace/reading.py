"""Reads a trace file, which a kill may have cut short at any byte."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aioucx.cli.errors import CommandError
from aioucx.runtime.trace_file import FORMAT, VERSION

Event = dict[str, Any]

_MAX_LINE = 64 * 1024  # bytes
_NUMBERS = {"t", "count", "size", "epoch", "psn", "ack", "window", "credit", "unread", "rtt"}
_TEXTS = {"event", "uid", "peer", "kind", "name", "cause"}
_NEEDED = {
    "send": {"kind", "count", "size"},
    "recv": {"kind", "count", "size"},
    "send_frame": {"kind", "count"},
    "recv_frame": {"kind", "count"},
    "count": {"name"},
    "state": {"window", "rtt"},
    "open": {"uid", "peer"},
    "reset": {"epoch"},
}


class Trace:
    """Its events are read anew by each iteration, so a trace of any size takes little memory.

    Attributes:
        worker: The address of the worker that wrote it.
        damaged: How many lines the last iteration had to skip.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = 0
        with path.open("rb") as file:
            header = _parse(file.readline(_MAX_LINE))
        if header.get("format") != FORMAT:
            raise CommandError(f"{path} is not a trace of aioucx")
        if header.get("version") != VERSION:
            raise CommandError(
                f"{path} is a trace of version {header.get('version')!r}, "
                f"and this aioucx reads version {VERSION}"
            )
        self.worker = str(header.get("worker"))

    def __iter__(self) -> Iterator[Event]:
        self.damaged = 0
        with self.path.open("rb") as file:
            file.readline(_MAX_LINE)
            while line := file.readline(_MAX_LINE):
                if _is_sound(event := _parse(line)):
                    yield event
                elif line.endswith(b"\n"):
                    self.damaged += 1


def _parse(line: bytes) -> Event:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _is_sound(event: Event) -> bool:
    return (
        all(type(event[name]) is str for name in _TEXTS & event.keys())
        and all(_is_number(event[name]) for name in _NUMBERS & event.keys())
        and "t" in event
        and "event" in event
        and _NEEDED.get(event["event"], set()) <= event.keys()
    )


def _is_number(value: Any) -> bool:
    return (
        abs(value) < 2**80 if type(value) is int else type(value) is float and math.isfinite(value)
    )
