"""Many connections between two workers, and conversations that need no ACK of their own."""

from aioucx.testing.faults import Faults
from aioucx.transport.rtt import MAX_ACK_DELAY
from aioucx.wire import datagrams
from tests.simulation.scene import Scene, command, post, send, take

CROWD = 300


def crowd(scene):
    pairs = [scene.connect(scene.client) for _ in range(CROWD)]
    for pair in pairs:
        scene.exchange(*pair)
    scene.run(0.1)
    scene.sent.clear()
    return pairs


def count(scene, kind):
    """How many datagrams of this kind were sent, inside bundles too."""
    found = 0
    for packet in scene.sent:
        at = 0
        while at < len(packet.data):
            _, length, flags, *_ = datagrams.HEADER.unpack_from(packet.data, at)
            found += flags & datagrams.KIND_MASK == kind
            at += length
    return found


def burst(scene, pairs):
    receives = [post(far) for _, far in pairs]
    for index, (near, _) in enumerate(pairs):
        send(near, b"%d" % index)
    scene.wait(lambda: all(each.done for each in receives))
    assert [take(each) for each in receives] == [b"%d" % index for index in range(len(pairs))]


def test_small_datagrams_to_one_address_leave_in_bundles_that_fit_any_path():
    scene = Scene()
    burst(scene, crowd(scene))
    assert len(scene.sent) < CROWD / 10
    assert max(len(packet.data) for packet in scene.sent) <= datagrams.BASE_SIZE


def test_a_crowd_sends_few_probes_to_a_peer_that_is_slow():
    scene = Scene(keepalive=10)
    pairs = crowd(scene)
    scene.network.link(scene.server.address, scene.client.address).faults = Faults(delay=0.3)
    burst(scene, pairs)
    scene.run(0.4)
    assert 0 < count(scene, datagrams.PING) < CROWD / 4
    assert scene.client.engine.stats(0).retransmits == 0


def test_a_crowd_repairs_the_loss_of_all_its_datagrams_within_a_second():
    scene = Scene(keepalive=10)
    pairs = crowd(scene)
    began = scene.network.now
    scene.drop = lambda packet: scene.network.now < began + 0.001
    burst(scene, pairs)
    assert scene.client.engine.stats(0).retransmits == CROWD
    assert scene.network.now - began < 1


def test_a_conversation_with_pauses_has_no_acks_of_its_own():
    scene = Scene()
    scene.exchange()
    scene.sent.clear()
    for _ in range(50):
        scene.run(0.005)
        scene.exchange()
    assert count(scene, datagrams.DATA) == len(scene.sent) == 100


def test_the_last_word_is_acknowledged_before_it_is_asked_for():
    scene = Scene()
    scene.exchange()
    scene.exchange()
    scene.run(MAX_ACK_DELAY + 0.001)
    assert not scene.far.session.holds_accepted
    assert count(scene, datagrams.PING) == 0


def test_a_flush_does_not_wait_for_a_delayed_ack():
    scene = Scene()
    scene.exchange()
    scene.exchange()
    began = scene.network.now
    scene.finish(command(scene.far.flush, False, began))
    assert scene.network.now - began < 0.001


def test_after_a_loss_the_next_is_repaired_promptly():
    scene, times = Scene(), []
    for _ in range(2):
        scene.exchange()
        began = scene.network.now
        scene.drop = lambda packet, began=began: scene.network.now < began + 0.0001
        send(scene.near, b"lost once")
        assert scene.read(scene.far) == b"lost once"
        times.append(scene.network.now - began)
        scene.run(0.1)
    assert times[1] < 0.005 < times[0] < 0.04
