"""What must hold of a node's two pools after every step, and once all is over."""

from aioucx.protocol.credit import STANDING_EXTRA
from aioucx.protocol.flow import FLOOR


def check_bounds(node):
    context = node.engine._context
    pool, sockets = context.pool, context.socket_pool
    queued = granted = 0
    # One in its TLS handshake is no end yet, but may have a lease.
    connections = {*context.connections.values(), *(end.connection for end in node.ends)}
    leased = sum(each.epoch.receive_stream.lease.size for each in connections)
    for end in node.ends:
        connection = end.connection
        account = connection.session.receiver.credit
        queued += account.queued
        if node.config.flow_control == "credit":
            granted += account.granted
            if account.granted and end.peer and connection.cause is None:
                sender = end.peer.connection
                is_sound = end.peer.node.engine.guard.failure is None  # or it stopped half way
                if is_sound and sender.generation == connection.generation:
                    believed = sender.session.send_credit.available
                    assert believed <= account.granted, f"{end.peer} holds credit never granted"
    assert pool.queued == queued, "the pool and its accounts disagree"
    assert queued + granted <= pool.size, "grants and unread messages exceed the budget"
    assert 0 <= pool.free <= pool.size - granted, "the budget is overdrawn"
    assert leased == sockets.size - sockets.free <= sockets.size, "socket room is overdrawn"


def check_whole(node):
    """With nothing unread and nobody sending, only floors and standing grants are taken."""
    context = node.engine._context
    pool, sockets = context.pool, context.socket_pool
    assert pool.endpoints == len(context.connections)
    assert pool.queued == pool.queued_messages == pool.unused == 0
    assert pool.size - pool.free == FLOOR * pool.endpoints + STANDING_EXTRA * len(pool.standing)
    assert len(pool.standing) <= pool.endpoints
    assert not pool.starved and not pool.granted
    assert not context.domain.detached._total
    assert sockets.free == sockets.size, vars(sockets)
    assert not (sockets.reordered or sockets.holders or sockets.waiting), vars(sockets)
