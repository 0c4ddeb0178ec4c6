"""The running counts behind `Stats`."""

from collections import Counter
from collections.abc import Callable

TROUBLE = frozenset({"retransmits", "probes_sent", "gaps", "rnr_naks"})


class Counters:
    """Running counts under the names of `Stats`' fields.

    A connection's add to its worker's `totals` as they go, so reading those walks nothing. What
    changes with each message is an attribute, and the rest goes as `counters["name"] += 1`.

    Attributes:
        id: That of their connection, or 0 for a worker's.
        troubled: In a worker's: the connections that have counted any `TROUBLE`, the latest last.
        observer: In a worker's: is told the id, name and step of each change by name.
    """

    __slots__ = (
        "bytes_received",
        "bytes_sent",
        "eager_sends",
        "id",
        "messages_received",
        "named",
        "observer",
        "totals",
        "troubled",
    )

    def __init__(self, totals: "Counters | None" = None, id: int = 0) -> None:
        self.eager_sends = self.bytes_sent = self.bytes_received = self.messages_received = 0
        self.id = id
        self.totals = self if totals is None else totals
        self.troubled: dict[int, None] = {} if totals is None else totals.troubled
        self.observer: Callable[[int, str, int], None] | None = None
        self.named: dict[str, int] = {}

    def __getitem__(self, name: str) -> int:
        return self.named.get(name, 0)

    def __setitem__(self, name: str, count: int) -> None:
        totals, step = self.totals, count - self.named.get(name, 0)
        totals.named[name] = totals.named.get(name, 0) + step
        self.named[name] = count
        if name in TROUBLE:
            self.troubled.pop(self.id, None)
            self.troubled[self.id] = None
        if totals.observer is not None:
            totals.observer(self.id, name, step)

    def count_sent(self, eager_sends: int, size: int) -> None:
        totals = self.totals
        self.eager_sends += eager_sends
        totals.eager_sends += eager_sends
        self.bytes_sent += size
        totals.bytes_sent += size

    def count_arrived(self, size: int) -> None:
        self.bytes_received += size
        self.totals.bytes_received += size

    def count_received(self, messages: int) -> None:
        self.messages_received += messages
        self.totals.messages_received += messages

    def read(self) -> Counter[str]:
        """All the counts. Any thread may ask."""
        counts = Counter(self.named.copy())
        counts.update(
            eager_sends=self.eager_sends,
            bytes_sent=self.bytes_sent,
            bytes_received=self.bytes_received,
            messages_received=self.messages_received,
        )
        return counts
