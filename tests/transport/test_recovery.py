from random import Random

import pytest

from aioucx.testing.faults import Faults
from aioucx.wire import datagrams, frames
from tests.simulation.scene import Scene, post, send, take

BULK = Random(0).randbytes(600_000)
ROUGH = Faults(loss=0.05, duplicate=0.05, reorder=0.05, delay=1e-4)


def data_packets(scene):
    return [x for x in scene.sent if x.kind == datagrams.DATA and x.source == scene.client.address]


@pytest.mark.parametrize("gro", [True, False])
@pytest.mark.parametrize("mtu", [1500, 65535])
def test_every_size_arrives_whole_once_and_in_order_across_the_psn_wrap(mtu, gro):
    scene = Scene(ROUGH, mtu, first_psn=2**32 - 10, gro=gro)
    messages = [BULK[:size] for size in (0, 1, 1400, 1500, 65_536, 65_537, 600_000, 7)]
    for message in messages:
        send(scene.near, message)
        send(scene.far, message)
    for end in (scene.near, scene.far):
        assert [scene.read(end) for _ in messages] == messages
        assert end.epoch.send_stream.window.acked_psn > 2**32
    scene.exchange()


def test_a_duplicate_is_dropped_and_counted_before_and_after_a_gap_fills():
    scene = Scene(flow_control="none")
    first, second = (
        scene.forge(datagrams.DATA, psn, body=frames.FRAME.pack(frames.EAGER, 1, 0) + text)
        for psn, text in ((1, b"a"), (2, b"b"))
    )
    scene.client.freeze()
    receives = [post(scene.far) for _ in range(3)]
    scene.deliver(second, second, first, first, second)
    assert [take(each) for each in receives if each.done] == [b"a", b"b"]
    assert scene.far.counters["duplicate_drops"] == 3


def test_one_loss_in_a_transfer_is_repaired_alone_and_without_a_time_out():
    scene = Scene()
    scene.drop = lambda packet: len(data_packets(scene)) == 100 and packet.kind == datagrams.DATA
    send(scene.near, BULK)
    assert scene.read(scene.far) == BULK
    assert scene.near.counters["retransmits"] == 1
    assert not any(each.kind == datagrams.PING for each in scene.sent)


def test_a_time_out_sends_small_probes_with_back_off_and_not_the_window():
    scene = Scene()
    send(scene.near, BULK)
    receive = post(scene.far)
    scene.wait(lambda: scene.far.session.reader.offset > 100_000)
    scene.drop = lambda packet: True
    scene.run(0.001)
    scene.sent.clear()
    scene.run(1)
    probes = [each for each in scene.sent if each.source == scene.client.address]
    assert {each.kind for each in probes} == {datagrams.PING}
    assert 5 <= len(probes) <= 10
    scene.drop = lambda packet: False
    assert take(scene.finish(receive)) == BULK


@pytest.mark.parametrize("delay", [0.005, 0.01, 0.03, 0.1, 0.3])
def test_the_estimate_follows_a_round_trip_that_grows_at_once(delay):
    scene = Scene()
    scene.network.link(scene.client.address, scene.server.address).faults = Faults(delay=2 * delay)

    def count_probes(messages):
        before, window = scene.near.counters["probes_sent"], scene.near.epoch.send_stream.window
        for _ in range(messages):
            send(scene.near, b"x")
            scene.run(1e-4)
            scene.wait(lambda: not window.batches)
        return scene.near.counters["probes_sent"] - before

    count_probes(20)
    assert count_probes(10) == 0
    assert scene.near.path.rtt.smoothed > delay


@pytest.mark.parametrize("train", [True, False])
def test_a_full_gro_batch_with_a_short_last_segment_is_read_whole(train):
    scene, stride = Scene(flow_control="none"), 1472
    scene.client.freeze()
    step, count = stride - datagrams.HEADER_SIZE, datagrams.MAX_SIZE // stride + 1
    size = (count - 1) * step + 7 - frames.FRAME_SIZE
    stream = frames.FRAME.pack(frames.EAGER, size, 0) + BULK[:size]
    batch = []
    for index in range(count):
        # A train counts in the first byte; datagrams that were sent singly count in the PSN.
        packet = scene.forge(
            datagrams.DATA, 1 + index * (not train), body=stream[index * step :][:step]
        )
        batch.append(packet._replace(data=bytes([index * train]) + packet.data[1:]))
    scene.network.deliver(*batch)
    assert [len(segments) for _, segments in scene.server.socket.batches] == [count]
    assert scene.read(scene.far) == BULK[:size]
    assert scene.server.stats().malformed_drops == 0


@pytest.mark.parametrize(("mtu", "limit"), [(1500, 1472), (9000, 8972), (65535, 65507)])
def test_the_datagram_size_grows_to_what_the_route_allows(mtu, limit):
    scene = Scene(mtu=mtu)
    assert scene.near.path.mtu.size == datagrams.BASE_SIZE
    send(scene.near, BULK)
    scene.read(scene.far)
    assert scene.near.path.mtu.size == limit


@pytest.mark.parametrize(("mtu", "limit"), [(1500, 1372), (1500, 1200), (65535, 1472)])
def test_a_path_that_silently_shrinks_gets_pieces_and_then_smaller_datagrams(mtu, limit):
    scene = Scene(mtu=mtu)
    send(scene.near, BULK * 4)
    receive = post(scene.far)
    scene.wait(lambda: scene.far.session.reader.offset > 200_000)
    assert scene.near.path.mtu.size > limit
    scene.network.set_faults(Faults(delay=50e-6, max_size=limit))
    assert take(scene.finish(receive, within=2)) == BULK * 4
    assert any(each.kind == datagrams.PIECE for each in scene.sent)
    send(scene.near, BULK * 4)
    scene.read(scene.far)
    assert scene.near.path.mtu.size == limit


def test_the_pieces_of_a_datagram_pass_a_queue_that_cannot_hold_them_all():
    scene = Scene(Faults(delay=1e-4, max_size=1472, bandwidth=12.5e6, queue=16_384), mtu=65535)
    send(scene.near, BULK)
    assert scene.read(scene.far) == BULK


def test_a_limit_that_icmp_names_holds_at_once():
    scene = Scene(mtu=9000)
    send(scene.near, BULK)
    scene.read(scene.far)
    quote = data_packets(scene)[-1].data
    scene.client.engine.handle_too_big(quote, scene.server.address, 1400, scene.network.now)
    scene.sent.clear()
    send(scene.near, BULK)
    assert scene.read(scene.far) == BULK
    assert max(len(each.data) for each in scene.sent) == 1372
