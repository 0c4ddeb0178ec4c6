"""A seeded model of a faulty network link. It has no clock or socket: times go in and come out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

from aioucx import units
from aioucx.errors import ConfigError


def _parse_probability(value: object) -> float:
    percent = str(value).strip().endswith("%")
    probability = units.parse_percentage(value) / 100 if percent else units.parse_number(value)
    if not 0 <= probability <= 1:
        raise ValueError("expected a probability from 0 to 1, such as 0.05 or 5%")
    return probability


def _parse_max_size(value: object) -> int | None:
    return None if value is None else units.parse_size(value)


def _parse_bandwidth(value: object) -> float | None:
    if value is None:
        return None
    if (rate := units.parse_rate(value)) <= 0:
        raise ValueError("a bandwidth must be above zero")
    return rate


_PARSERS: dict[str, Callable[[object], Any]] = {
    "loss": _parse_probability,
    "duplicate": _parse_probability,
    "damage": _parse_probability,
    "reorder": _parse_probability,
    "reorder_delay": units.parse_time,
    "delay": units.parse_time,
    "max_size": _parse_max_size,
    "bandwidth": _parse_bandwidth,
    "queue": units.parse_size,
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Faults:
    """What a link does wrong, in seconds and bytes. `Relay` documents each setting."""

    loss: float = 0.0
    duplicate: float = 0.0
    damage: float = 0.0
    reorder: float = 0.0
    reorder_delay: float = 0.002
    delay: float = 0.0
    max_size: int | None = None
    bandwidth: float | None = None
    queue: int = 64 * units.KIB

    def changed(self, **settings: object) -> Self:
        """A copy with some settings replaced by values as people type them."""
        parsed = {}
        for name, value in settings.items():
            if name not in _PARSERS:
                raise ConfigError(f"unknown fault {name!r}: expected one of {', '.join(_PARSERS)}")
            try:
                parsed[name] = _PARSERS[name](value)
            except ValueError as error:
                raise ConfigError(f"{name}={value!r}: {error}") from None
        return replace(self, **parsed)


class Link:
    """One direction of a path. Set `faults` or `partitioned` at any time.

    `counts` says how many datagrams were `lost`, `oversized`, `overflowed`, `partitioned`,
    `duplicated`, `reordered` or `damaged`.
    """

    def __init__(self, faults: Faults, random: Random) -> None:
        self.faults = faults
        self.partitioned = False
        self.counts: Counter[str] = Counter()
        self._random = random.random
        self._busy_until = float("-inf")

    def transmit(self, size: int, now: float) -> list[float]:
        """When a datagram sent `now` arrives: never, once or twice."""
        faults = self.faults
        if self.partitioned:
            return self._drop("partitioned")
        if faults.max_size is not None and size > faults.max_size:
            return self._drop("oversized")
        if faults.bandwidth is not None:
            backlog = (self._busy_until - now) * faults.bandwidth
            # An idle link takes any datagram, even one larger than its queue.
            if backlog > 0 and backlog + size > faults.queue:
                return self._drop("overflowed")
            now = self._busy_until = max(now, self._busy_until) + size / faults.bandwidth
        if self._random() < faults.loss:
            return self._drop("lost")
        arrivals = [self._arrival(now)]
        if self._random() < faults.duplicate:
            self.counts["duplicated"] += 1
            arrivals.append(self._arrival(now))
        return arrivals

    def damage(self, data: bytes) -> bytes:
        """What arrives of a datagram: perhaps with one byte changed."""
        # Nothing is drawn while it is off, so that a seed keeps its other faults.
        if not (self.faults.damage and data and self._random() < self.faults.damage):
            return data
        self.counts["damaged"] += 1
        damaged = bytearray(data)
        damaged[int(self._random() * len(data))] ^= 1 + int(self._random() * 255)
        return bytes(damaged)

    def _arrival(self, departure: float) -> float:
        arrival = departure + self.faults.delay
        if self._random() < self.faults.reorder:
            self.counts["reordered"] += 1
            arrival += self._random() * self.faults.reorder_delay
        return arrival

    def _drop(self, cause: str) -> list[float]:
        self.counts[cause] += 1
        return []
