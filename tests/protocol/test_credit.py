import pytest

from aioucx.errors import PeerLostError
from aioucx.protocol.credit import STANDING_CREDIT
from aioucx.protocol.flow import FLOOR, MESSAGE_OVERHEAD, SLOTS
from aioucx.wire import datagrams, frames
from tests.simulation import pools
from tests.simulation.scene import Scene, command, post, send

BUDGET = 256 * 1024


def flood(connection, size=1000, count=400):
    return [send(connection, bytes(size)) for _ in range(count)]


@pytest.mark.parametrize("excess", [0, 1])
def test_a_peer_that_sends_more_than_its_credit_is_given_up(excess):
    scene = Scene(recv_budget=BUDGET)
    scene.client.freeze()
    size = scene.near.session.send_credit.available - MESSAGE_OVERHEAD + excess
    frame = frames.FRAME.pack(frames.EAGER, size, 0) + bytes(size)
    scene.deliver(scene.forge(datagrams.DATA, scene.far.epoch.receive_stream.expected, body=frame))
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
    assert [level for level, _ in scene.server.logged] == ["info", "warning"]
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
    assert scene.finish(send(near, bytes(8000)), within=1).error is None


def test_idle_credit_comes_back():
    scene = Scene(recv_budget=BUDGET)
    for _ in flood(scene.near):
        scene.read(scene.far)
    scene.run(0.01)
    assert scene.near.session.send_credit.available > 2 * STANDING_CREDIT
    scene.run(30)
    assert scene.near.session.send_credit.available == STANDING_CREDIT
    pools.check_whole(scene.server)


@pytest.mark.parametrize("rounds", [(8, 1), (1,) * 20, (9, 9, 9), (40, 1, 1)])
def test_a_sender_gets_credit_however_its_slots_and_its_last_credit_were_spent(rounds):
    scene = Scene()
    for count in rounds:
        scene.run(11)  # in which its grant is recalled
        for _ in range(count):
            send(scene.near, b"unread", tag=1, sync=True)
    for _ in range(8):
        scene.run(11)
        for _ in range(5):
            send(scene.near, b"unread", tag=1, sync=True)
        send(scene.near, b"small", tag=2)
        assert scene.finish(post(scene.far, tag=2), within=0.01).error is None


def test_a_full_share_leaves_a_margin_for_announcements():
    scene = Scene(recv_budget="1m")
    flood(scene.near, size=20_000, count=70)
    send(scene.near, b"small", tag=1)
    assert scene.read(scene.far, tag=1) == b"small"
    assert scene.server.stats().unexpected_peak < 2**20 * 9 / 16


def crowd_of(scene, count):
    pairs = [scene.connect(scene.client) for _ in range(count)]
    scene.run(0.1)
    return pairs


@pytest.mark.parametrize("idle", [0, 25])
def test_each_of_a_crowd_may_send_an_ordinary_request_at_once(idle):
    scene = Scene(recv_budget=64 * 2**20 // 100)  # as much for each as 10,000 have by default
    pairs = crowd_of(scene, 99)
    scene.run(idle)
    assert all(send(near, bytes(2000)).done for near, _ in pairs)
    assert all(scene.read(far) == bytes(2000) for _, far in pairs)


def test_standing_grants_give_way_to_as_many_floors_as_the_budget_has():
    scene = Scene(recv_budget=100 * FLOOR)
    for near, far in crowd_of(scene, 99):
        scene.exchange(near, far)
    scene.run(11)
    pools.check_whole(scene.server)


@pytest.mark.parametrize("size", [8, 256, 500, 1024])
def test_the_grants_of_a_crowd_in_turn_travel_with_its_messages(monkeypatch, size):
    monkeypatch.setattr("aioucx.protocol.credit.BUSY_RANK", 2)  # so that 20 are a crowd
    scene = Scene(recv_budget=BUDGET)
    pairs = crowd_of(scene, 20)
    scene.sent.clear()
    for near, far in pairs * 10:
        for sender, receiver in ((near, far), (far, near)):
            assert send(sender, bytes(size)).done
            assert scene.read(receiver) == bytes(size)
    assert sum(packet.kind == datagrams.DATA for packet in scene.sent) == 2 * 10 * len(pairs)


def test_a_sender_that_keeps_trying_in_vain_asks_only_now_and_then():
    scene, data = Scene(recv_budget=BUDGET), bytes(30_000)

    def keep_trying(seconds):
        sent = 0
        for _ in range(int(seconds * 100)):
            sent += command(scene.near.send_or_ask, 0, data, False, scene.network.now)
            scene.run(0.01)
        return sent

    sent = keep_trying(1)
    scene.sent.clear()
    assert sent > 2 and not keep_trying(2)
    assert sum(packet.kind == datagrams.DATA for packet in scene.sent) < 40
    for _ in range(sent):
        assert scene.read(scene.far) == data
    assert keep_trying(0.3)
