import sys
from random import Random

import pytest

from aioucx.protocol.matching.unexpected import UnexpectedQueue
from aioucx.wire.frames import ALL_BITS
from tests.simulation.scene import Scene, command, post, send, take

MATCHES = 500


def lines_run(action):
    """The cost of an action, in a unit that does not depend on the machine or its load."""
    lines, previous = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return lines


def cost_among_messages(waiting):
    scene = Scene(flow_control="none", rx_queue_len=waiting)
    receiver = scene.far.session.receiver
    receiver.handle_messages([(tag, bytearray(), tag) for tag in range(waiting)], 0)
    tags = [waiting - 1, *Random(0).sample(range(waiting - 1), MATCHES)]
    return lines_run(lambda: [take(post(scene.far, tag)) for tag in tags])


def cost_among_receives(waiting):
    scene = Scene(flow_control="none")
    receives = [post(scene.far, tag) for tag in range(waiting)]
    batch = [(tag, bytearray(), tag) for tag in Random(0).sample(range(waiting), MATCHES)]
    cost = lines_run(lambda: scene.far.session.receiver.handle_messages(batch, 0))
    assert sum(each.done for each in receives) == MATCHES
    return cost


@pytest.mark.parametrize("cost", [cost_among_messages, cost_among_receives])
def test_an_exact_match_costs_the_same_among_50_000_as_among_5_000(cost):
    assert cost(50_000) == pytest.approx(cost(5_000), rel=0.05)


def test_the_unexpected_queue_behaves_as_a_list_in_order_of_arrival():
    random, queue, expected, taken = Random(0), UnexpectedQueue(), [], []
    for serial in range(3000):
        queue.extend([arrival := (random.randrange(4), bytearray(), serial)])
        expected.append(arrival)
        tag, mask = random.randrange(5), random.choice((0, 1, ALL_BITS, ALL_BITS))
        found = queue.find(tag, mask)
        assert found is next((each for each in expected if not (each[0] ^ tag) & mask), None)
        if found and random.random() < 0.9:
            queue.remove(found)
            expected.remove(found)
            taken.append(found)
        if taken and random.random() < 0.1:
            queue.restore(back := taken.pop(random.randrange(len(taken))))
            expected = sorted([*expected, back], key=lambda each: each[2])
    assert list(queue) == expected


def test_a_cancelled_receive_leaves_its_message_in_place():
    scene = Scene()
    send(scene.near, b"first", sync=True)
    send(scene.near, b"second")
    scene.finish(post(scene.far)).cancel()
    assert [scene.read(scene.far), scene.read(scene.far)] == [b"first", b"second"]


def test_a_small_message_is_not_held_behind_a_bulk_transfer():
    scene = Scene()
    send(scene.near, bytes(20_000_000), tag=1)
    post(scene.far, tag=1)
    scene.wait(lambda: scene.far.session.reader.offset > 100_000)
    send(scene.near, b"small", tag=2)
    assert scene.read(scene.far, tag=2) == b"small"
    assert scene.far.session.reader.offset < 5_000_000


def test_a_rendezvous_that_was_set_aside_is_offered_again_when_its_sender_wakes():
    scene = Scene()
    engine = scene.server.engine
    send(scene.near, b"from the frozen one", sync=True)
    scene.run(0.01)
    scene.client.freeze()
    first = command(engine.recv, 0, 0, ALL_BITS, None)
    send(scene.connect()[0], b"from another")
    assert take(scene.finish(first)) == b"from another"
    scene.run(0.01)
    scene.client.thaw()
    second = command(engine.recv, 0, 0, ALL_BITS, None)
    assert take(scene.finish(second, within=1)) == b"from the frozen one"
