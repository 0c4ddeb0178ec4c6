"""What workers and endpoints count."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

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


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A snapshot of an endpoint's counters, or of a worker's, which sum those of past ones too."""

    bytes_sent: int = 0
    """Bytes of messages, the stream and remote memory, without headers or repeats."""
    bytes_received: int = 0
    """Those that have arrived, read or not."""
    messages_received: int = 0
    """Messages that the program has received, active ones and the stream's writes included."""
    eager_sends: int = 0
    """Messages that the selection table sent eagerly."""
    rndv_sends: int = 0
    """Messages that went by rendezvous, by the table or by `send_sync`."""
    deferred_sends: int = 0
    """Eager messages that had no room at the peer, and were announced instead."""
    retransmits: int = 0
    """Datagrams sent again after a loss."""
    probes_sent: int = 0
    """Requests for an answer that was overdue, be it to data or to a keepalive."""
    gaps: int = 0
    """How often a datagram from the peer was missing when a later one came."""
    stale_epoch_drops: int = 0
    """Datagrams dropped for naming another generation, or an unknown connection."""
    stale_ack_drops: int = 0
    """ACKs of the right epoch that were ignored for lying outside the send window."""
    duplicate_drops: int = 0
    """Datagrams dropped because their PSN had arrived before."""
    wrong_address_drops: int = 0
    """Datagrams that named a live connection but came from another address."""
    malformed_drops: int = 0
    """Datagrams that made no sense."""
    rnr_naks: int = 0
    """Receiver-not-ready refusals, sent plus received. Credit has none."""
    no_cred: int = 0
    """With `"window"`: how often a send found the window used up."""
    fc_wnd: int = 0
    """With `"window"`: messages that may still be sent, now."""
    tx_soft_req: int = 0
    """With `"window"`: requests sent for a grant that rides on a message."""
    rx_soft_req: int = 0
    """Those received."""
    tx_hard_req: int = 0
    """With `"window"`: requests sent for a grant at once."""
    rx_hard_req: int = 0
    """Those received."""
    tx_grant: int = 0
    """With `"window"`: grants sent on a message."""
    rx_grant: int = 0
    """Those received."""
    tx_pure_grant: int = 0
    """With `"window"`: grants sent by themselves."""
    rx_pure_grant: int = 0
    """Those received."""
    endpoints: int = 0
    """How many are live now. For an endpoint that is 1, or 0 once it has ended."""
    rtt: float = 0.0
    """For an endpoint: the smoothed round trip, in seconds."""
    congestion_window: int = 0
    """For an endpoint: the bytes that may be unacknowledged on its path, now."""
    send_credit: int = 0
    """For an endpoint, with `"credit"`: the bytes that the peer has room for, now."""
    datagram_size: int = 0
    """For an endpoint: the largest UDP payload known to pass its path, now."""
    unexpected_bytes: int = 0
    """The room that unread messages take now, their bookkeeping included."""
    unexpected_peak: int = 0
    """For a worker: the most that `unexpected_bytes` has been."""
    socket_drops: int = 0
    """For a worker: datagrams that the kernel dropped at its socket. Only Linux tells."""
