"""The sorts of value that settings have: how each is read, limited and shown."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aioucx import units
from aioucx.config.credentials import key_file_path

_MAX_SIZE = 2**63 - 1  # what a 64-bit field on the wire can carry
_MAX_COUNT = 2**31 - 1
MAX_SECONDS = 365 * 24 * 3600  # event loops overflow on far longer timers


@dataclass(frozen=True)
class Kind:
    """How one sort of value is read and shown."""

    parse: Callable[[object], Any]
    show: Callable[[Any], str] = str

    def where(self, holds: Callable[[Any], bool], requirement: str) -> "Kind":
        def parse(value: object) -> Any:
            if not holds(parsed := self.parse(value)):
                raise ValueError(f"must be {requirement}")
            return parsed

        return Kind(parse, self.show)

    def at_least(self, low: float) -> "Kind":
        return self.where(lambda value: value >= low, f"at least {self.show(low)}")

    def at_most(self, high: float) -> "Kind":
        return self.where(lambda value: value <= high, f"at most {self.show(high)}")

    def or_words(self, *words: str) -> "Kind":
        def parse(value: object) -> Any:
            if units.fold(value) in words:
                return units.fold(value)
            try:
                return self.parse(value)
            except ValueError as error:
                raise ValueError(f"{error}, or {' or '.join(words)}") from None

        return Kind(parse, lambda value: value if isinstance(value, str) else self.show(value))


SIZE = Kind(units.parse_size, units.format_size).at_most(_MAX_SIZE)
TIME = Kind(units.parse_time, units.format_time).at_most(MAX_SECONDS)
PAUSE = TIME.where(lambda seconds: seconds > 0, "more than 0")
TIMEOUT = (
    Kind(units.parse_timeout, units.format_time)
    .where(lambda seconds: seconds > 0, "more than 0, or inf for no limit")
    .where(lambda seconds: not MAX_SECONDS < seconds < math.inf, "at most a year, or inf")
)
RATE = Kind(units.parse_rate, units.format_rate).where(lambda rate: rate > 0, "more than 0")
COUNT = Kind(units.parse_count).at_most(_MAX_COUNT)
FRACTION = Kind(units.parse_number).where(lambda part: 0 < part < 1, "between 0 and 1")
PERCENTAGE = Kind(units.parse_percentage, "{:g}%".format)
SWITCH = Kind(units.parse_switch, lambda on: "yes" if on else "no")
KEY_FILE = Kind(key_file_path, lambda path: path or "")
DIRECTORY = Kind(units.parse_directory, lambda path: path or "")
THRESHOLD = SIZE.or_words("auto", "inf")


def thresholds(value: object) -> dict[str, int | str]:
    """A threshold for each of the scopes `intra` and `inter`. A bare one is for the rest."""
    text = units.fold(value)
    given: dict[str, int | str] = {}
    for part in text.split(",") if ":" in text else [text]:
        scope, _, size = map(units.fold, part.rpartition(":"))
        if scope not in ("intra", "inter", "") or scope in given:
            raise ValueError("expected intra:SIZE,inter:SIZE, with each at most once")
        given[scope] = THRESHOLD.parse(size)
    return {scope: given.get(scope, given.get("", "auto")) for scope in ("intra", "inter")}


def parse_rndv_thresh(value: object) -> int | str:
    intra, inter = thresholds(value).values()
    return intra if intra == inter else f"intra:{intra},inter:{inter}"
