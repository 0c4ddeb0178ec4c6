"""What `inspect()` and `stats()` give for a server or a client, and the books behind them."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from aioucx.rpc.calls import Call
from aioucx.services.messages import peer_name
from aioucx.services.snapshots import as_text, listing
from aioucx.units import about_size, about_time

OTHER = "(other)"
"""Counts the calls of unknown methods, so that a caller cannot make names without end."""

_MAX_NAMES = 10_000
_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, math.inf


@dataclass(frozen=True, kw_only=True)
class MethodStats:
    """The calls and streams of one method that have ended."""

    calls: int
    """The number of calls and streams."""
    errors: int
    """Those that failed, or ran out of time."""
    cancelled: int
    """Those that their caller cancelled or left."""
    seconds: float
    """The sum of their durations."""
    latency: dict[float, int]
    """A cumulative histogram: for each duration in seconds, how many calls took at most that."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The counters of a server or a client."""

    address: str
    """Where the server listens, or what the client dials."""
    connections: int
    """The server's clients, or the client's servers."""
    running: int
    """The calls and streams that are under way, or wait."""
    held_bytes: int
    """The requests, uploaded items and replies that a server holds. It is 0 for a client."""
    methods: dict[str, MethodStats]
    """By name. A server counts calls of unknown methods under `"(other)"`."""


@dataclass(frozen=True, kw_only=True)
class RunningCall:
    """A call or stream that has not ended."""

    method: str
    """Its method. It is empty while a server has yet to read the request."""
    peer: str | None
    """The address at its other end. `None` while a client has no server for it."""
    age: float
    """The seconds since it was made, or since it reached the server."""
    time_left: float | None
    """As `Call.time_left`."""
    state: str
    """What it is doing, in words."""

    def __str__(self) -> str:
        peer = f" with {self.peer}" if self.peer else ""
        left = "" if self.time_left is None else f", {about_time(self.time_left)} left"
        return f"{self.method or '?':.200}(){peer}, {about_time(self.age)} old{left}: {self.state}"


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A server or a client at one moment. Print it for a readable report."""

    calls: tuple[RunningCall, ...]
    """All that have not ended, the oldest first. The text shows twenty."""
    replicas: dict[str, str]
    """For a client, each address that it dials and how that is doing, in words."""
    stats: Stats
    """Its counters."""

    def __str__(self) -> str:
        return as_text(self._lines())

    def _lines(self) -> Iterator[str]:
        stats = self.stats
        held = f", {about_size(stats.held_bytes)} held" if stats.held_bytes else ""
        counts = f"{stats.connections} connected, {stats.running} running{held}"
        yield f"RPC at {stats.address}: {counts}"
        yield from listing([f"{name} {state}" for name, state in self.replicas.items()])
        yield from listing(self.calls)


class _Tally:
    __slots__ = ("cancelled", "errors", "in_bucket", "seconds")

    def __init__(self) -> None:
        self.errors = self.cancelled = 0
        self.seconds = 0.0
        self.in_bucket = [0] * len(_BUCKETS)

    def stats(self) -> MethodStats:
        latency = dict(zip(_BUCKETS, accumulate([*self.in_bucket]), strict=True))
        return MethodStats(
            calls=latency[math.inf],
            errors=self.errors,
            cancelled=self.cancelled,
            seconds=self.seconds,
            latency=latency,
        )


class Monitor:
    """Knows the calls under way and counts those that end. Any thread may read it."""

    def __init__(self) -> None:
        self.running: dict[Call, None] = {}
        self._tallies: dict[str, _Tally] = {}

    def end(self, call: Call, name: str, error: BaseException | None) -> None:
        """Count a call under a name. An `error` that is no `Exception` is a cancellation."""
        del self.running[call]
        if (tally := self._tallies.get(name)) is None:
            name = name if len(self._tallies) < _MAX_NAMES else OTHER
            tally = self._tallies.setdefault(name, _Tally())
        call._state, seconds = None, call._loop.time() - call._began
        tally.seconds += seconds
        tally.in_bucket[bisect_left(_BUCKETS, seconds)] += 1
        if error is None:
            return
        if isinstance(error, Exception):
            tally.errors += 1
        else:
            tally.cancelled += 1

    def stats(self, address: str, connections: int, held_bytes: int = 0) -> Stats:
        return Stats(
            address=address,
            connections=connections,
            running=len(self.running),
            held_bytes=held_bytes,
            methods={name: tally.stats() for name, tally in self._tallies.copy().items()},
        )

    def calls(self) -> tuple[RunningCall, ...]:
        return tuple(
            RunningCall(
                method=call.method,
                peer=peer_name(call.endpoint) if call.endpoint else None,
                age=call._loop.time() - call._began,
                time_left=call.time_left,
                state=call._state or "ending",
            )
            for call in self.running.copy()
        )
