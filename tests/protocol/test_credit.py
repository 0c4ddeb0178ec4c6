import pytest

from aioucx.errors import PeerLostError
from aioucx.protocol.flow import LEAST_CREDIT, MESSAGE_OVERHEAD, SLOTS
from aioucx.wire import datagrams, frames
from tests.simulation import pools
from tests.simulation.scene import Scene, send

BUDGET = 256 * 1024


def flood(connection, size=1000, count=400):
    return [send(connection, bytes(size)) for _ in range(count)]


@pytest.mark.parametrize("excess", [0, 1])
def test_a_peer_that_sends_more_than_its_credit_is_given_up(excess):
    scene = Scene(recv_budget=BUDGET)
    scene.client.freeze()
    size = scene.near.session.send_credit.available - MESSAGE_OVERHEAD + excess
    frame = frames.FRAME.pack(frames.EAGER, size, 0) + bytes(size)
    scene.deliver(scene.forge(datagrams.DATA, scene.far.epoch.inflow.expected, body=frame))
    if excess:
        with pytest.raises(PeerLostError, match="more than its credit"):
            scene.read(scene.far)
    else:
        assert scene.read(scene.far) == bytes(size)


def test_a_lone_sender_gets_a_large_share_then_waits_and_reading_resumes_it():
    scene = Scene(recv_budget=BUDGET)
    sends = flood(scene.near)
    scene.run(10)
    assert BUDGET / 4 <= scene.server.stats().unexpected_peak < BUDGET
    assert not sends[-1].done
    assert [level for level, _ in scene.server.logged] == ["warning"]
    assert all(scene.read(scene.far) == bytes(1000) for _ in sends)
    assert scene.server.stats().rnr_naks == 0


def test_a_full_budget_lets_a_posted_receive_pass_seven_unread_announcements():
    scene = Scene(recv_budget=BUDGET)
    for _ in range(8):
        flood(scene.connect()[0], size=1)
    scene.run()
    for _ in range(SLOTS - 1):
        send(scene.near, bytes(60_000))
    send(scene.near, b"wanted" * 10_000, tag=1)
    assert scene.read(scene.far, tag=1) == b"wanted" * 10_000
    assert scene.server.stats().unexpected_peak <= BUDGET


def test_frozen_holders_of_credit_do_not_lock_a_newcomer_out():
    scene = Scene(recv_budget=BUDGET)
    for _ in range(8):
        near, far = scene.connect()
        for _ in flood(near, count=100):
            scene.read(far)
        scene.network.nodes[far.address].freeze()
    near, _ = scene.connect()
    assert scene.finish(send(near, bytes(8000)), patience=1).error is None


def test_idle_credit_comes_back():
    scene = Scene(recv_budget=BUDGET)
    for _ in flood(scene.near):
        scene.read(scene.far)
    scene.run(0.01)
    assert scene.near.session.send_credit.available > 10 * LEAST_CREDIT
    scene.run(30)
    assert scene.near.session.send_credit.available <= LEAST_CREDIT
    pools.check_whole(scene.server)
