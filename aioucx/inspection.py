"""What `inspect()` returns, and how that reads as text."""

from collections.abc import Iterator
from dataclasses import dataclass

from aioucx.stats import Stats
from aioucx.units import about_size, about_time

ALL_BITS = 2**64 - 1


def printable(text: str) -> str:
    """The text with escapes for whatever could move a terminal's cursor, or start a line."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True, kw_only=True)
class WaitingCall:
    """A call that has not returned."""

    call: str
    """Its kind, such as `"send"`, `"recv"` or `"flush"`."""
    tag: int | None = None
    """Its tag, or the id of an active message. `None` if it has none, or takes any."""
    mask: int = ALL_BITS
    """The bits of the tag that a receive compares."""
    size: int | None = None
    """Its message's size in bytes, if that is known."""
    age: float
    """The seconds that it has waited."""
    waits_for: str
    """What it waits for, in words."""

    def __str__(self) -> str:
        tag = "" if self.tag is None else f"tag={self.tag:#x}"
        if self.tag is not None and self.call == "send_am":
            tag = f"id={self.tag}"
        mask = "" if self.tag is None or self.mask == ALL_BITS else f", mask={self.mask:#x}"
        size = "" if self.size is None else f" of {counted(self.size, 'byte')}"
        waited = f"has waited {about_time(self.age)} for {self.waits_for}"
        return f"{self.call}({tag}{mask}){size} {waited}"


@dataclass(frozen=True, kw_only=True)
class UnreadMessages:
    """The unread messages of one kind and tag."""

    kind: str
    """`"tagged"`, `"stream"` or `"active"`."""
    tag: int
    """Their tag, or the id of active messages."""
    count: int
    """How many there are."""
    size: int
    """Their bytes, with those that are announced and still wait at the sender."""

    def __str__(self) -> str:
        what = {
            "tagged": f"{counted(self.count, 'message')} with tag {self.tag:#x}",
            "stream": f"{counted(self.count, 'write')} to the stream",
            "active": f"{counted(self.count, 'active message')} for the handler of id {self.tag}",
        }[self.kind]
        return f"unread: {what}, {counted(self.size, 'byte')}"


@dataclass(frozen=True, kw_only=True)
class EndpointSnapshot:
    """An endpoint at one moment. Print it for a readable report."""

    peer: str
    """The peer's address."""
    uid: int
    """As `Endpoint.uid`."""
    epoch: int
    """How many resets it has been through."""
    closed: str | None
    """The reason, if the endpoint has ended or is closing."""
    last_heard: float
    """The seconds since the peer's last datagram."""
    problems: tuple[str, ...]
    """What is wrong with the peer, the path or the budget, in words."""
    waiting: tuple[WaitingCall, ...]
    """The calls that wait, up to a limit. Receives with nothing to read come last."""
    waiting_count: int
    """How many wait in all."""
    unread: tuple[UnreadMessages, ...]
    """The oldest unread messages, by tag, up to a limit."""
    unread_count: int
    """How many are unread in all."""
    stats: Stats
    """Its counters."""

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        stats, epoch = self.stats, f", epoch {self.epoch}" if self.epoch else ""
        heard = f"last heard {about_time(self.last_heard)} ago"
        yield f"Endpoint to {self.peer}, uid {self.uid:016x}{epoch}, {heard}"
        if self.closed is not None:
            yield f"  {'closing' if stats.endpoints else 'closed'}: {self.closed}"
        yield (
            f"  sent {about_size(stats.bytes_sent)}, received {about_size(stats.bytes_received)}, "
            f"round trip {about_time(stats.rtt)}, window {about_size(stats.congestion_window)}, "
            f"credit {about_size(stats.send_credit)}"
        )
        yield from (f"  ! {problem}" for problem in self.problems)
        yield from (f"  {each}" for each in self.waiting)
        yield from _more(self.waiting_count - len(self.waiting), "waiting call")
        yield from (f"  {each}" for each in self.unread)
        listed = sum(each.count for each in self.unread)
        yield from _more(self.unread_count - listed, "unread message")


@dataclass(frozen=True, kw_only=True)
class WorkerSnapshot:
    """A worker at one moment. Print it for a readable report."""

    address: str
    """The address that it is bound to."""
    recv_budget: int
    """As in its `Config`."""
    problems: tuple[str, ...]
    """What is wrong with the worker as a whole, in words."""
    waiting: tuple[WaitingCall, ...]
    """Its own receives and connects that wait, up to a limit."""
    waiting_count: int
    """How many calls wait in all, its endpoints' included."""
    endpoints: tuple[EndpointSnapshot, ...]
    """A few of its endpoints: first those with a stalled call, losses or unread messages."""
    stats: Stats
    """Its counters."""

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        stats = self.stats
        yield (
            f"Worker on {self.address}: {counted(stats.endpoints, 'endpoint')}, "
            f"{counted(self.waiting_count, 'waiting call')}, {about_size(stats.unexpected_bytes)} "
            f"unread of recv_budget={about_size(self.recv_budget)}"
        )
        yield from (f"  ! {problem}" for problem in self.problems)
        yield from (f"  {each}" for each in self.waiting)
        for endpoint in self.endpoints:
            yield from (f"  {line}" for line in str(endpoint).split("\n"))
        listed = sum(endpoint.stats.endpoints for endpoint in self.endpoints)
        yield from _more(stats.endpoints - listed, "endpoint")


def _more(count: int, noun: str) -> Iterator[str]:
    if count > 0:
        yield f"  and {counted(count, f'more {noun}')}"
