"""Sums up a trace, connection by connection."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from aioucx.cli.trace.reading import Event, Trace
from aioucx.inspection import counted
from aioucx.units import about_size, about_time

MAX_SHOWN = 20  # connections, as text
_ENDINGS = {
    "end": "to the worker's close",
    "limit": "until it reached trace_limit",
    "cut": "with no end: the worker still runs, or was killed",
}


@dataclass
class Direction:
    """What went one way."""

    datagrams: int = 0
    bytes: int = 0
    frames: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        frames = f"; frames: {_listed(self.frames)}" if self.frames else ""
        return f"{counted(self.datagrams, 'datagram')}, {about_size(self.bytes)}{frames}"


@dataclass
class ConnectionSummary:
    """One connection, or with no `uid` what belonged to none."""

    uid: str | None
    peer: str | None = None
    epochs: int = 1
    closed: str | None = None
    sent: Direction = field(default_factory=Direction)
    received: Direction = field(default_factory=Direction)
    counts: dict[str, int] = field(default_factory=dict)
    least_rtt: float | None = None
    most_rtt: float = 0.0
    largest_window: int = 0

    @property
    def bytes(self) -> int:
        return self.sent.bytes + self.received.bytes

    def add(self, event: Event) -> None:
        kind = event["event"]
        direction = self.sent if kind.startswith("send") else self.received
        if kind in ("send", "recv"):
            direction.datagrams += event["count"]
            direction.bytes += event["size"]
        elif kind in ("send_frame", "recv_frame"):
            _add(direction.frames, event["kind"], event["count"])
        elif kind == "count":
            _add(self.counts, event["name"], 1)
        elif kind == "state":
            self.least_rtt = min(self.least_rtt or event["rtt"], event["rtt"])
            self.most_rtt = max(self.most_rtt, event["rtt"])
            self.largest_window = max(self.largest_window, event["window"])
        elif kind == "open":
            self.peer = event["peer"]
        elif kind == "reset":
            self.epochs += 1
        elif kind == "close":
            self.closed = event.get("cause")

    def lines(self) -> Iterator[str]:
        if self.uid is None:
            yield "Handshakes, and datagrams of no connection"
        else:
            yield f"Connection to {self.peer}, uid {self.uid}, {counted(self.epochs, 'epoch')}"
        yield f"  sent {self.sent}"
        yield f"  received {self.received}"
        if self.least_rtt is not None:
            yield (
                f"  round trip {about_time(self.least_rtt)} to {about_time(self.most_rtt)}, "
                f"window up to {about_size(self.largest_window)}"
            )
        if self.counts:
            yield f"  counted: {_listed(self.counts)}"
        if self.closed is not None:
            yield f"  closed: {self.closed}"


@dataclass
class Summary:
    """A whole trace. Its connections are sorted by their bytes, the busiest first."""

    worker: str
    events: int
    seconds: float
    ending: str
    connections: list[ConnectionSummary]
    other: ConnectionSummary

    def lines(self) -> Iterator[str]:
        yield (
            f"Worker on {self.worker}: {counted(self.events, 'event')} "
            f"in {about_time(self.seconds)}, {_ENDINGS[self.ending]}"
        )
        for connection in self.connections[:MAX_SHOWN]:
            yield from connection.lines()
        if (more := len(self.connections) - MAX_SHOWN) > 0:
            yield f"and {counted(more, 'more connection')}: see --uid and --json"
        if self.other.bytes:
            yield from self.other.lines()


def sum_up(trace: Trace) -> Summary:
    connections: dict[str | None, ConnectionSummary] = {None: ConnectionSummary(None)}
    count, seconds, ending = 0, 0.0, "cut"
    for event in trace:
        if (uid := event.get("uid")) not in connections:
            connections[uid] = ConnectionSummary(uid)
        connections[uid].add(event)
        count, seconds = count + 1, max(seconds, event["t"])
        if event["event"] in ("end", "limit"):
            ending = event["event"]
    other = connections.pop(None)
    busiest = sorted(connections.values(), key=lambda each: -each.bytes)
    return Summary(trace.worker, count, seconds, ending, busiest, other)


def _add(counts: dict[str, int], name: str, count: int) -> None:
    counts[name] = counts.get(name, 0) + count


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common())
