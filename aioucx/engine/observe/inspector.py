"""Snapshots that say why a worker is stuck or slow.

They only read, and take no lock, so a signal handler or another thread may ask in the midst of
a command. Their size is bounded, however many connections, calls and messages there are.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from aioucx.engine.connection import Connection
from aioucx.engine.context import Context
from aioucx.engine.observe.snapshots import connection_stats
from aioucx.engine.observe.waits import (
    Waits,
    busy_operations,
    describe,
    first,
    inboxes_with_unread,
    silence,
)
from aioucx.inspection import EndpointSnapshot, UnreadMessages, WaitingCall, WorkerSnapshot, counted
from aioucx.protocol.matching.arrivals import size_of
from aioucx.protocol.matching.inbox import Inbox
from aioucx.protocol.operations import Operation
from aioucx.protocol.window import WindowReceiveCredit
from aioucx.stats import Stats
from aioucx.units import about_size, about_time
from aioucx.wire.frames import AM_CHANNEL, STREAM_CHANNEL, TAG_CHANNEL

MAX_ENDPOINTS = 10  # in a worker's snapshot
MAX_LISTED = 10  # calls, and tags, for the worker and for each endpoint there
MAX_LISTED_ALONE = 100  # the same, in the snapshot of one endpoint
UNREAD_PER_TAG = 25  # so many times as many of the oldest messages are sorted by tag
LOSSY = 0.002  # of the datagrams; probing for the path's size and bandwidth loses fewer
FEW_LOSSES = 3
OVERDUE = 0.25  # seconds by which a late timer shows that our own loop stands still

_KINDS = {TAG_CHANNEL: "tagged", STREAM_CHANNEL: "stream", AM_CHANNEL: "active"}


class Inspector:
    """Takes the snapshots of one engine."""

    def __init__(self, context: Context, waits: Waits) -> None:
        self._context = context
        self._waits = waits

    def endpoint(self, connection: Connection, now: float) -> EndpointSnapshot:
        waits = [each for each in list(self._waits) if each.owner is connection]
        return self._endpoint(connection, waits, MAX_LISTED_ALONE, now)

    def worker(self, address: str, stats: Stats, now: float) -> WorkerSnapshot:
        waits, unread = list(self._waits), inboxes_with_unread(self._context, MAX_ENDPOINTS)
        chosen = {each: list[Operation]() for each in self._choose(waits, unread)}
        own = []
        for operation in waits:
            if type(owner := operation.owner) is not Connection:
                own.append(operation)
            elif owner in chosen:
                chosen[owner].append(operation)
        return WorkerSnapshot(
            address=address,
            recv_budget=self._context.pool.size,
            problems=tuple(self._worker_problems(stats, now)),
            waiting=self._calls(own, unread, MAX_LISTED, now),
            waiting_count=len(waits),
            endpoints=tuple(
                self._endpoint(connection, its_waits, MAX_LISTED, now)
                for connection, its_waits in chosen.items()
            ),
            stats=stats,
        )

    def _choose(self, waits: list[Operation], unread: list[Inbox]) -> list[Connection]:
        """Each kind of suspect gets its turn, so that a crowd of one kind hides no other."""
        context, most = self._context, MAX_ENDPOINTS
        by_id = context.connections.get
        suspects = zip_longest(
            islice({each.owner: None for each in busy_operations(waits)}, most),
            (by_id(each.connection_id) for each in first(context.pool.starved, most)),
            map(by_id, list(context.counters.troubled)[: -most - 1 : -1]),
            (inbox.connection for inbox in unread),
        )
        waiting = (each.owner for each in waits[:most])
        candidates = chain(*suspects, waiting, first(context.connections.values(), most))
        found = (each for each in dict.fromkeys(candidates) if isinstance(each, Connection))
        return [each for each in found if each.is_known][:most]

    def _endpoint(
        self, connection: Connection, waits: list[Operation], most: int, now: float
    ) -> EndpointSnapshot:
        stats, cause = connection_stats(connection), connection.cause
        unread, unread_count = _unread(connection, most)
        return EndpointSnapshot(
            peer=connection.name,
            uid=connection.uid,
            epoch=connection.generation,
            closed=None if cause is None else str(cause),
            last_heard=max(now - connection.heard_at, 0.0),
            problems=() if connection.ended else tuple(self._problems(connection, stats, now)),
            waiting=self._calls(waits, [], most, now),
            waiting_count=len(waits),
            unread=unread,
            unread_count=unread_count,
            stats=stats,
        )

    def _calls(
        self, waits: list[Operation], unread: list[Inbox], most: int, now: float
    ) -> tuple[WaitingCall, ...]:
        listed = dict.fromkeys(chain(islice(busy_operations(waits), most), waits[:most]))
        return tuple(describe(self._context, each, unread, now)[0] for each in islice(listed, most))

    def _worker_problems(self, stats: Stats, now: float) -> Iterator[str]:
        context = self._context
        if stats.endpoints and (late := now - context.timers.earliest) > OVERDUE:
            yield f"this worker's own loop is blocked: its timers are {about_time(late)} late"
        if starved := len(context.pool.starved):
            yield (
                f"recv_budget is full for {counted(starved, 'peer')}, whose sends wait: "
                "read the unread messages, or raise it"
            )
        if stats.socket_drops:
            yield (
                f"the kernel has dropped {counted(stats.socket_drops, 'datagram')} at the socket: "
                "raise socket_buffer"
            )

    def _problems(self, connection: Connection, stats: Stats, now: float) -> Iterator[str]:
        context = self._context
        if owed := silence(context, connection, now):
            yield (
                f"the peer has not answered for {about_time(owed)}: its loop is blocked, "
                "its process is stopped, or the path is cut"
            )
        sent = connection.datagrams_sent
        if stats.retransmits >= max(FEW_LOSSES, LOSSY * sent):
            share = stats.retransmits / (sent + stats.retransmits)
            yield (
                f"the path loses datagrams: {stats.retransmits} of the "
                f"{sent + stats.retransmits} sent were retransmits ({share:.1%})"
            )
        came = stats.bytes_received // stats.datagram_size + stats.messages_received  # or so
        if stats.gaps >= max(FEW_LOSSES, LOSSY * came):
            yield f"the path loses or reorders the peer's datagrams: {stats.gaps} gaps so far"
        credit = connection.session.receiver.credit
        if credit in context.pool.starved:
            yield (
                f"its sends wait for credit: {about_size(credit.queued)} of unread messages "
                "fill its share of recv_budget"
            )
        elif isinstance(credit, WindowReceiveCredit) and credit.refusing:
            yield "its messages are refused (RNR NAK): unread ones fill rx_queue_len or recv_budget"
        if connection.unreported_reset is not None:
            yield "the peer has reset the endpoint, which the next call will raise"


def _unread(connection: Connection, most: int) -> tuple[tuple[UnreadMessages, ...], int]:
    """The oldest by kind and tag, and how many there are in all."""
    groups, total = list[UnreadMessages](), 0
    for channel, kind in _KINDS.items():
        if (inbox := connection.session.receiver.find_inbox(channel)) is None:
            continue
        total += len(inbox.queue)
        counts, sizes = Counter[int](), Counter[int]()
        for arrival in first(inbox.queue, UNREAD_PER_TAG * most):
            counts[arrival[0]] += 1
            sizes[arrival[0]] += size_of(arrival)
        groups += (
            UnreadMessages(kind=kind, tag=tag, count=counts[tag], size=sizes[tag])
            for tag in islice(counts, most)
        )
    return tuple(groups), total
