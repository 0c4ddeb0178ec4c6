"""Reads an engine's counters and gauges into `Stats`. Any thread may, at any time."""

from typing import TYPE_CHECKING

from aioucx.engine.context import Context
from aioucx.stats import Stats

if TYPE_CHECKING:
    from aioucx.engine.connection import Connection


def connection_stats(connection: "Connection") -> Stats:
    path, session = connection.path, connection.session
    return Stats(
        **connection.counters.read(),
        endpoints=int(not connection.ended),
        rtt=path.rtt.smoothed,
        congestion_window=int(path.congestion.window) * path.mtu.size,
        send_credit=session.send_credit.available,
        datagram_size=path.mtu.size,
        unexpected_bytes=session.receiver.credit.queued,
    )


def worker_stats(context: Context, unopened: int, socket_drops: int) -> Stats:
    return Stats(
        **context.counters.read(),
        endpoints=len(context.connections) - unopened,
        unexpected_bytes=context.pool.queued,
        unexpected_peak=context.pool.peak,
        socket_drops=socket_drops,
    )
