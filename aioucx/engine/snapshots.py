"""Reads an engine's counters and gauges into `Stats`."""

from collections import Counter
from typing import TYPE_CHECKING

from aioucx.engine.context import Context
from aioucx.protocol.window import WindowSendCredit
from aioucx.stats import Stats

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection


def connection_stats(connection: "Connection") -> Stats:
    return Stats(
        **connection.counters,
        fc_wnd=_window(connection),
        datagram_size=connection.path.mtu.size,
        unexpected_bytes=connection.session.receiver.credit.queued,
    )


def worker_stats(context: Context, socket_drops: int) -> Stats:
    # Copies are made in one step each, as another thread may be at work on the originals.
    totals, connections = Counter(dict(context.counters)), list(context.connections.values())
    for connection in connections:
        totals.update(dict(connection.counters))
    return Stats(
        **totals,
        fc_wnd=sum(map(_window, connections)),
        unexpected_bytes=context.pool.queued,
        unexpected_peak=context.pool.peak,
        socket_drops=socket_drops,
    )


def _window(connection: "Connection") -> int:
    allowance = connection.session.send_credit
    return allowance.window or 0 if isinstance(allowance, WindowSendCredit) else 0
