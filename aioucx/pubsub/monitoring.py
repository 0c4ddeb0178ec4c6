"""What a publisher's `inspect()` and `stats()` give."""

from collections.abc import Iterator
from dataclasses import dataclass

from aioucx.services.snapshots import as_text, listing
from aioucx.units import about_size


@dataclass(frozen=True, kw_only=True)
class SubscriberStats:
    """One subscriber, as its publisher sees it."""

    peer: str
    """Its address."""
    prefixes: tuple[str, ...]
    """What it has subscribed to."""
    lag: int
    """How many events its program has yet to read. It reports that ten times a second."""
    queued: int
    """The events that wait for it at the publisher."""
    queued_bytes: int
    """Their size. Subscribers share the memory of an event."""
    dropped: int
    """The events that it has lost at the publisher's end."""

    def __str__(self) -> str:
        return (
            f"{self.peer} is {self.lag} behind on {list(self.prefixes)!r:.200}: "
            f"{self.queued} queued ({about_size(self.queued_bytes)}), {self.dropped} dropped"
        )


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A publisher's counters."""

    address: str
    """Where it listens."""
    published: int
    """The events that have been published."""
    dropped: int
    """The events dropped at the publisher, summed over all subscribers, including past ones."""
    retained: int
    """The topics that have a retained event."""
    retained_bytes: int
    """The bytes of `recv_budget` that retained events take."""
    subscribers: tuple[SubscriberStats, ...]
    """The connected subscribers, oldest first."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A publisher at one moment. Print it for a readable report."""

    subscribers: tuple[SubscriberStats, ...]
    """All subscribers, the furthest behind first. Printing shows twenty."""
    stats: Stats
    """Its counters."""

    def __str__(self) -> str:
        return as_text(self._lines())

    def _lines(self) -> Iterator[str]:
        stats = self.stats
        yield (
            f"Publisher at {stats.address}: {len(self.subscribers)} subscribed, "
            f"{stats.published} published, {stats.dropped} dropped, "
            f"{stats.retained} retained ({about_size(stats.retained_bytes)})"
        )
        yield from listing(self.subscribers)
