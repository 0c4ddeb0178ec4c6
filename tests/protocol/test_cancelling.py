"""Cancelling costs the same however much waits, and leaves nothing behind."""

import gc
from random import Random

import pytest

from aioucx.protocol.matching.sorted_keys import SortedKeys
from aioucx.protocol.operations import Flush
from aioucx.wire.frames import TAG_CHANNEL
from tests.protocol.test_matching import lines_run
from tests.simulation.scene import Scene, command, post, send

ORDERS = {
    "oldest first": list,
    "newest first": reversed,
    "at random": lambda each: Random(0).sample(each, len(each)),
}


def announced(count):
    scene = Scene(mtu=65535)
    sends = [send(scene.near, b"x", sync=True) for _ in range(count)]
    scene.run(0.1)
    return scene, sends


def cancel_all(scene, connection, operations):
    for operation in operations:
        command(connection.cancel, operation)
    scene.run(0.1)


def unmatched_sends(count, order):
    scene, sends = announced(count)
    cost = lines_run(lambda: cancel_all(scene, scene.near, order(sends)))
    assert not scene.far.has_unread
    return cost


def matched_sends(count, order):
    scene, sends = announced(count)
    receives = [post(scene.far) for _ in sends]
    cost = lines_run(lambda: cancel_all(scene, scene.near, order(sends)))
    for number in range(3):
        send(scene.near, b"%d" % number)
    assert [scene.finish(each).data for each in receives[:3]] == [b"0", b"1", b"2"]
    return cost


def matched_receives(count, order):
    scene = Scene(mtu=65535)
    for number in range(count):
        send(scene.near, b"%d" % number)
    scene.run(0.1)
    receives = [post(scene.far) for _ in range(count)]
    cost = lines_run(lambda: cancel_all(scene, scene.far, order(receives)))
    assert [int(scene.read(scene.far)) for _ in receives] == list(range(count))
    return cost


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("cost", [unmatched_sends, matched_sends, matched_receives])
def test_cancelling_one_costs_the_same_among_many(cost, order):
    assert cost(1000, order) / 1000 <= 1.1 * cost(100, order) / 100


def test_sorted_keys_behave_as_a_sorted_list(monkeypatch):
    monkeypatch.setattr("aioucx.protocol.matching.sorted_keys.BLOCK_SIZE", 2)
    random, keys, expected = Random(0), SortedKeys(), set()
    for key in random.choices(range(60), k=2000):
        assert keys.first_from(key) == min((each for each in expected if each >= key), default=None)
        (keys.remove if key in expected else keys.add)(key)
        expected ^= {key}
        assert list(keys) == sorted(expected)


@pytest.mark.parametrize("mode", ["credit", "window"])
@pytest.mark.parametrize("behind", ["a rendezvous", "a frozen peer"])
def test_a_cancelled_flush_leaves_nothing_behind(mode, behind):
    def flushes():
        return sum(type(each) is Flush for each in gc.get_objects())

    scene = Scene(flow_control=mode)
    scene.server.freeze()
    gc.collect()
    before = flushes()
    for _ in range(20):
        send(scene.near, bytes(100), sync=behind == "a rendezvous")
        flush = command(scene.near.flush, True, scene.network.now)
        command(scene.near.cancel, command(scene.near.drain, scene.network.now))
        scene.run(0.001)
        command(scene.near.cancel, flush)
    assert flushes() == before + 1 and not flush.done


def test_a_claim_whose_message_is_withdrawn_is_forgotten():
    scene, (withdrawn,) = announced(1)
    assert command(scene.far.probe, TAG_CHANNEL, 0, 0, True).is_claimed
    cancel_all(scene, scene.near, [withdrawn])
    assert not scene.far.session.receiver._claims
    assert scene.far.stats().unexpected_bytes == 0
