"""What workers and endpoints count."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The counters of an endpoint, or of a worker. A worker's include its closed endpoints."""

    bytes_sent: int = 0
    """Bytes of messages, the stream and remote memory, without headers or repeats."""
    bytes_received: int = 0
    """Bytes that have arrived, whether or not the program has read them."""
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
    """Probes sent because an ACK for data or for a keepalive was overdue."""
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
    """Datagrams dropped because they could not be parsed."""
    rnr_naks: int = 0
    """Receiver-not-ready refusals, sent plus received. Credit has none."""
    no_cred: int = 0
    """With `"window"`: how often a send found the window used up."""
    fc_wnd: int = 0
    """With `"window"`: messages that may still be sent, now."""
    tx_soft_req: int = 0
    """With `"window"`: requests sent for a grant that rides on a message."""
    rx_soft_req: int = 0
    """With `"window"`: requests received for a grant that rides on a message."""
    tx_hard_req: int = 0
    """With `"window"`: requests sent for a grant at once."""
    rx_hard_req: int = 0
    """With `"window"`: requests received for a grant at once."""
    tx_grant: int = 0
    """With `"window"`: grants sent on a message."""
    rx_grant: int = 0
    """With `"window"`: grants received on a message."""
    tx_pure_grant: int = 0
    """With `"window"`: grants sent by themselves."""
    rx_pure_grant: int = 0
    """With `"window"`: grants received by themselves."""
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
    """For a worker: datagrams that the kernel dropped at its socket. Only Linux reports this."""
