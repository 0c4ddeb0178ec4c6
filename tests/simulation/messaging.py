"""Programs that use an engine as the API does, and tell the model all that they see.

Each overwrites a buffer as soon as it may, so that a late read or write of it shows.
"""

import math
from itertools import pairwise

from aioucx.protocol.matching.arrivals import IncomingTransfer, size_of
from aioucx.protocol.matching.posted import Receive
from aioucx.protocol.operations import Operation
from aioucx.protocol.sender import Send
from aioucx.testing.simulator import Cancelled
from aioucx.wire.frames import ALL_BITS, TAG_CHANNEL

BATCH_SIZE = 16 * 1024


def sleep(world, seconds):
    world.network.call_at(world.network.now + seconds, (alarm := Operation()).finish)
    return alarm


def dispatch(world, end):
    """Transmit at once, in batches, or at the end of the turn."""
    connection, choice = end.connection, world.random.random()
    if choice < 0.3:
        connection.transmit(world.network.now)
        return
    connection.wake()
    if choice < 0.6 and connection.session.outbox.backlog >= BATCH_SIZE:
        connection.transmit(world.network.now, BATCH_SIZE)


def send(world, letter, cuts=(), sync=False):
    end, buffer = letter.sender, bytearray(letter.data)
    sender = end.connection.session.sender
    if not (cuts or sync) and sender.send_inline(letter.channel, letter.tag, buffer):
        letter.state = "accepted"
        world.scribble(buffer)
        dispatch(world, end)
        return
    bounds = [0, *cuts, len(buffer)]
    views = [memoryview(buffer)[start:stop] for start, stop in pairwise(bounds)]
    operation = Send(letter.channel, letter.tag, list(views), rendezvous=sync or None)
    sender.start(operation)
    dispatch(world, end)
    try:
        yield operation
        letter.state = "failed" if operation.error else "accepted"
    except Cancelled:
        letter.state = "cancelled"
    if letter.state != "accepted":
        sender.cancel(operation)
        if operation.transfer is not None:
            end.connection.copy_borrowed_buffers()
    for view in views:
        view.release()
    world.scribble(buffer)
    if letter.state == "failed":
        world.model.raised(end, operation.error)
    elif letter.state == "accepted" and operation.rendezvous:
        world.model.matched(letter)


def receive(world, wish, source, limit, into, claimed=None):
    """Returns whether a message or the error that stands for one was consumed."""
    buffer = bytearray(limit) if into else None
    operation = Receive(source, wish.tag, wish.mask, limit, memoryview(buffer) if into else None)
    source.post(operation)
    try:
        yield operation
    except Cancelled:
        operation.cancel()
        raise
    else:
        match = operation.match
        if operation.error is not None:
            assert wish.end, f"{wish} of a worker raised {operation.error!r}"
            wish.end.heard_of_loss |= match is not None
            world.model.raised(wish.end, operation.error, claimed=bool(claimed))
        else:
            _collect(world, wish, match, limit, claimed)
        operation.consume()
        return match is not None
    finally:
        if not claimed:
            world.model.left(wish)
        if into:
            world.keep_watch(buffer)


def _collect(world, wish, match, limit, claimed):
    inbox, arrival = match
    end, (tag, payload, _) = world.model.ends[inbox.peer.owner], arrival
    if size_of(arrival) > limit:
        letter = _guess(wish, end, arrival)
    else:
        if isinstance(payload, IncomingTransfer):
            payload = payload.data if payload.target is None else payload.target[: payload.size]
        letter = world.model.identify(wish, end, tag, bytes(payload))
    if claimed:
        assert letter is claimed, f"a claim on {claimed} gave {letter}"
    else:
        world.model.received(wish, letter)


def _guess(wish, end, arrival):
    """The letter behind a message whose bytes are not at hand."""
    sought = wish.channel, arrival[0], size_of(arrival)
    found = [letter for key, letter in end.peer.letters.items() if key[:3] == sought]
    assert found, f"{wish} met a message that nobody sent"
    return found[0]


def recv(world, node, end, channel, tag, mask, limit=2**40, into=False):
    """An endpoint's receive, or without an `end` the worker's."""
    wish = world.model.posted(node, end, channel, tag, mask)
    if end is None:
        source = node.engine.context.matcher
    else:
        source = end.connection.session.receiver.inbox(channel)
    if mask in (0, ALL_BITS) and (taken := source.take_next(tag if mask else None, limit)):
        _collect(world, wish, (source, taken) if end else taken, limit, None)
        world.model.left(wish)
        return True
    return (yield from receive(world, wish, source, limit, into))


def read_all(world, end, channel, pause=0.0):
    while (yield from recv(world, end.node, end, channel, 0, 0)):
        if pause:
            yield sleep(world, pause)


def claim(world, node, end, channel, tag, mask, pause, fetch):
    """Probe with removal, or an active message's handler, which fetches or declines later."""
    if end is None:
        inbox, arrival = node.engine.context.matcher.find(tag, mask) or (None, None)
    else:
        inbox = end.connection.session.receiver.inbox(channel)
        arrival = inbox.queue.find(tag, mask)
    if arrival is None:
        return
    wish = world.model.posted(node, end, channel if end else TAG_CHANNEL, tag, mask)
    owner = world.model.ends[inbox.peer.owner]
    letter, receiver = _guess(wish, owner, arrival), owner.connection.session.receiver
    world.model.received(wish, letter)
    world.model.left(wish)
    wish.end = owner
    own = receiver.claim(inbox, arrival)
    node.claims += 1
    try:
        try:
            yield sleep(world, pause)
            if fetch:
                yield from receive(world, wish, own, len(letter.data), fetch == "into", letter)
        except Cancelled:
            yield from receive(world, wish, own, len(letter.data), False, letter)
    finally:
        node.claims -= 1
    receiver.end_claim(own)


def flush(world, end):
    letters = end.current_letters(end.connection.generation)
    operation = end.connection.session.flush()
    dispatch(world, end)
    yield operation
    if operation.error is not None:
        world.model.raised(end, operation.error)
        return
    for letter in letters:
        letter.flushed |= letter.state == "accepted"


def reset(world, end):
    if end.connection.cause is None:
        end.pair.events.add("reset")
        operation = end.connection.reset(world.network.now)
        yield operation
        if operation.error is not None:
            world.model.raised(end, operation.error)


def close(world, end, grace=math.inf):
    connection = end.connection
    end.closed_here = True
    end.pair.events.add("close")
    if not world.healed:
        end.pair.events.add("rough close")
    if grace < math.inf:
        end.pair.events.add("hurried close")
    connection.close(world.network.now + grace)
    try:
        if not connection.ended:
            connection.end_watchers.add(watcher := Operation())
            yield watcher
    except Cancelled:
        abort(world, end)
        raise
    if connection.loss is not None:
        world.model.raised(end, connection.loss)
        return
    for letter in end.current_letters(connection.generation):
        letter.flushed |= letter.state == "accepted"


def abort(world, end):
    end.closed_here = True
    end.pair.events.add("abort")
    end.connection.abort()


def connect(world, node, address):
    dial = node.connect(address)
    try:
        yield dial
    except Cancelled:
        dial.fail("cancelled")
        if dial.connection is not None:
            abort(world, world.model.ends[dial.connection])
        raise
    assert dial.connection or not world.healed or "recv_budget" in str(dial.error), dial.error
