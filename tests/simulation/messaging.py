"""Programs that give an engine the commands that the API does, and tell the model all they see.

Each overwrites a buffer as soon as it may, so that a late read or write of it shows.
"""

import math
from itertools import pairwise

from aioucx.engine import ALL_BITS, TAG_CHANNEL, Operation
from aioucx.errors import TruncatedError
from tests.simulation.simulator import Cancelled


def sleep(world, seconds):
    world.network.call_at(world.network.now + seconds, (wakeup := Operation()).finish)
    return wakeup


def timing(world):
    """A command's last arguments: whether to pack what it sends, and the time."""
    return world.random.random() < 0.7, world.network.now


def wait(node, owner, operation):
    """As the API waits: until there is a result, and with a cancellation passed on."""
    try:
        yield operation
        while operation.needs_copy:
            node.run(operation.collect)
    except Cancelled:
        node.run(owner.cancel, operation)
        raise


def raised(world, end, error, claimed=False):
    end.connection.note_reported(error)
    world.model.raised(end, error, claimed)


def send(world, letter, cuts=(), sync=False):
    end, buffer = letter.sender, bytearray(letter.data)
    node, connection = end.node, end.connection
    letter.state = "failed"  # if an exception breaks into the command
    plain = letter.channel == TAG_CHANNEL and not (cuts or sync)
    if plain and node.run(connection.try_send, letter.tag, buffer, *timing(world)):
        world.model.accepted(letter)
        world.scribble(buffer)
        return
    bounds = [0, *cuts, len(buffer)]
    views = [memoryview(buffer)[start:stop] for start, stop in pairwise(bounds)]
    how = letter.channel, letter.tag, list(views), sync
    operation = node.run(connection.send, *how, *timing(world))
    letter.state, letter.send = "pending", operation
    try:
        yield from wait(node, connection, operation)
        if operation.error:
            letter.state = "failed"
        else:
            world.model.accepted(letter)
    except Cancelled:
        letter.state = "cancelled"
    for view in views:
        view.release()
    world.scribble(buffer)
    if letter.state == "failed":
        raised(world, end, operation.error)
    elif letter.state == "accepted" and operation.rendezvous:
        world.model.matched(letter)


def receive(world, wish, post, limit, into, claimed=None):
    """Returns whether a message or the error that stands for one was consumed."""
    node, buffer = wish.node, bytearray(limit) if into else None
    operation = node.run(*post, limit, memoryview(buffer) if into else None)
    try:
        yield from wait(node, node.engine, operation)
        error, matched = operation.error, operation.connection is not None
        if error is None:
            letter = _identify(world, wish, operation.connection, operation.tag, operation.data)
            _deliver(world, wish, letter, claimed)
        elif isinstance(error, TruncatedError):
            assert error.size > limit
            end = world.model.ends[operation.connection]
            _deliver(world, wish, _guess(wish, end, error.tag, error.size), claimed)
        else:
            if not wish.end:
                assert node.engine.lifecycle.closing, f"{wish} of a worker raised {error!r}"
                return False
            wish.end.heard_of_loss |= matched
            raised(world, wish.end, error, claimed=bool(claimed))
            if not claimed and error.args == wish.end.connection.session.eof_error().args:
                world.model.met_eof(wish)
        return matched
    finally:
        if not claimed:
            world.model.left(wish)
        if into:
            world.keep_watch(buffer)


def _identify(world, wish, connection, tag, data):
    return world.model.identify(wish, world.model.ends[connection], tag, bytes(data))


def _deliver(world, wish, letter, claimed=None):
    if claimed:
        assert letter is claimed, f"a claim on {claimed} gave {letter}"
    else:
        world.model.received(wish, letter)


def _guess(wish, end, tag, size):
    """The letter behind a message whose bytes are not at hand."""
    sought = wish.channel, tag, size
    found = [letter for key, letter in end.peer.letters.items() if key[:3] == sought]
    assert found, f"{wish} met a message that nobody sent"
    return found[0]


def recv(world, node, end, channel, tag, mask, limit=2**40, into=False):
    """An endpoint's receive, or without an `end` the worker's."""
    wish = world.model.posted(node, end, channel, tag, mask)
    owner, where = (end.connection, [channel]) if end else (node.engine, [])
    if mask in (0, ALL_BITS) and (
        taken := node.run(owner.try_recv, *where, tag if mask else None, limit)
    ):
        connection, (tag, data, _) = (owner, taken) if end else taken
        _deliver(world, wish, _identify(world, wish, connection, tag, data))
        world.model.left(wish)
        return True
    return (yield from receive(world, wish, (owner.recv, *where, tag, mask), limit, into))


def read_all(world, end, channel, pause=0.0):
    while (yield from recv(world, end.node, end, channel, 0, 0)):
        if pause:
            yield sleep(world, pause)


def claim(world, node, end, channel, tag, mask, pause, fetch):
    """Probe with removal, or an active message's handler, which fetches or declines later."""
    probe = (end.connection.probe, channel) if end else (node.engine.probe,)
    if (probed := node.run(*probe, tag, mask, True)) is None:
        return
    wish = world.model.posted(node, end, channel if end else TAG_CHANNEL, tag, mask)
    holder = world.model.ends[probed.connection]
    letter = _guess(wish, holder, probed.tag, probed.size)
    world.model.received(wish, letter)
    world.model.left(wish)
    wish.end = holder
    node.claims += 1
    post, size = (probed.recv,), len(letter.data)
    try:
        try:
            yield sleep(world, pause)
            if fetch:
                yield from receive(world, wish, post, size, fetch == "into", letter)
        except Cancelled:
            yield from receive(world, wish, post, size, False, letter)
    finally:
        node.claims -= 1
    node.run(probed.drop)


def finish(world, end, *command):
    """Give a command and wait for its operation. Returns whether that succeeded."""
    operation = end.node.run(*command)
    yield from wait(end.node, end.connection, operation)
    if operation.error is not None:
        raised(world, end, operation.error)
    return operation.error is None


def flush(world, end):
    letters = end.current_letters(end.connection.generation)
    if (yield from finish(world, end, end.connection.flush, *timing(world))):
        for letter in letters:
            letter.flushed |= letter.state == "accepted"


def reset(world, end):
    if end.connection.cause is None:
        end.pair.events.add("reset")
        yield from finish(world, end, end.connection.reset, world.network.now)


def send_eof(world, end):
    end.pair.events.add("eof")
    if end.connection.unreported_reset is None:
        world.model.sends_no_more(end)
    yield from finish(world, end, end.connection.send_eof, world.network.now)


def note_close(world, end, *events):
    end.pair.events.update(("close", *events))
    if not world.healed:
        end.pair.events.add("rough close")


def close(world, end, grace=math.inf):
    connection = end.connection
    note_close(world, end, *["forced close"] * (grace < math.inf))
    end.node.run(connection.close, grace)
    try:
        yield from finish(world, end, connection.watch_end)
    except Cancelled:
        abort(world, end)
        raise
    if connection.loss is not None:
        world.model.raised(end, connection.loss)
        return
    for letter in end.current_letters(connection.generation):
        letter.flushed |= letter.state == "accepted"


def abort(world, end):
    end.pair.events.add("abort")
    end.node.run(end.connection.abort)
