from random import Random

import pytest

from aioucx.errors import EndpointClosedError, EndpointResetError
from aioucx.testing.faults import Faults
from aioucx.wire import datagrams, frames
from tests.simulation import pools
from tests.simulation.scene import SETTLING_TIME, Scene, post, send
from tests.simulation.simulator import Packet

BULK = Random(0).randbytes(500_000)
STREAM_KINDS = ("DATA", "PIECE", "ACK", "PING", "RELEASE", "RESET", "RESET_ACK", "ABORT")
MESSAGE = frames.FRAME.pack(frames.EAGER, 5, 0) + b"stale"


def reset(scene, connection):
    assert scene.finish(connection.reset(scene.network.now)).error is None
    peer = scene.far if connection is scene.near else scene.near
    if peer.cause is None:
        hear_of_reset(peer)
    scene.run(SETTLING_TIME)


def hear_of_reset(connection):
    assert isinstance(connection.unreported_reset, EndpointResetError)
    connection.note_reported(connection.unreported_reset)


def test_an_old_ack_inside_the_new_window_frees_nothing():
    scene = Scene()
    send(scene.far, b"old")
    scene.run(0.1)
    old_ack = [each for each in scene.sent if each.source == scene.client.address][-1]
    assert old_ack.kind == datagrams.ACK
    reset(scene, scene.far)

    scene.drop = lambda packet: True
    send(scene.far, b"new")
    flush = scene.far.session.flush()
    window = scene.far.epoch.send_stream.window
    scene.wait(lambda: window.batches)
    assert window.acked_psn < old_ack.header.ack <= window.next_psn
    scene.deliver(old_ack)
    assert scene.far.counters["stale_epoch_drops"] == 1
    assert not flush.done

    scene.drop = lambda packet: False
    assert scene.read(scene.near) == b"new"
    assert scene.far.counters["retransmits"] == 1


@pytest.mark.parametrize("ack", [135, 4, 1, 2**31 + 2])
def test_an_ack_outside_the_window_is_ignored_and_counted(ack):
    scene = Scene()
    scene.drop = lambda packet: True
    window = scene.far.epoch.send_stream.window
    send(scene.far, b"lost")
    scene.wait(lambda: window.batches)
    scene.deliver(scene.forge(datagrams.ACK, ack=ack))
    assert (window.acked_psn, window.next_psn) == (2, 3)
    assert scene.far.counters["stale_ack_drops"] == 1

    scene.drop = lambda packet: False
    assert scene.read(scene.near) == b"lost"


@pytest.mark.parametrize("kind", STREAM_KINDS)
def test_every_kind_of_datagram_from_a_past_epoch_is_dropped_in_silence(kind):
    scene = Scene()
    reset(scene, scene.far)
    scene.sent.clear()
    body = datagrams.PIECE_HEADER.pack(0, 1) * (kind == "PIECE") + MESSAGE
    scene.deliver(scene.forge(getattr(datagrams, kind), psn=2, body=body, generation=0))
    scene.run(0.1)
    assert scene.far.counters["stale_epoch_drops"] == 1
    assert not scene.sent
    scene.exchange()


@pytest.mark.parametrize("kind", ["UNKNOWN", "icmp"])
def test_bad_news_about_a_past_epoch_does_not_end_the_new_one(kind):
    scene = Scene()
    reset(scene, scene.far)
    notice = datagrams.pack(datagrams.UNKNOWN, 0, scene.near.id)
    if kind == "icmp":
        scene.network.refuse(Packet(scene.server.address, scene.client.address, notice))
        scene.run(0.01)
        assert scene.far.port_check is None
    else:
        scene.deliver(Packet(scene.client.address, scene.server.address, notice))
        assert scene.server.stats().stale_epoch_drops == 1
    scene.exchange()


def test_a_replay_of_a_whole_past_epoch_changes_nothing():
    scene = Scene()
    for sender, receiver in (scene.near, scene.far), (scene.far, scene.near):
        send(sender, BULK[:20_000], sync=True)
        scene.read(receiver)
    scene.run(0.1)
    recorded = scene.sent.copy()
    reset(scene, scene.near)
    scene.deliver(*recorded)
    scene.run()
    of_the_stream = sum(each.kind < datagrams.HELLO for each in recorded)
    assert (
        sum(end.counters["stale_epoch_drops"] for end in (scene.near, scene.far)) == of_the_stream
    )
    assert scene.server.opened == [scene.far]
    scene.exchange()


def test_a_datagram_from_another_address_is_dropped_and_counted():
    scene = Scene()
    for kind in (datagrams.DATA, datagrams.ABORT):
        scene.deliver(scene.forge(kind, psn=2, body=MESSAGE)._replace(source=("elsewhere", 1)))
    assert scene.far.counters["wrong_address_drops"] == 2
    scene.exchange()


def test_a_reset_discards_unread_messages_and_starts_psns_again():
    scene = Scene()
    send(scene.near, b"unread")
    send(scene.far, b"unread")
    scene.run(0.1)
    reset(scene, scene.near)
    assert scene.near.unreported_reset is None
    scene.exchange()
    data = [each.header for each in scene.sent if each.kind == datagrams.DATA]
    assert next(header.psn for header in data if header.generation == 1) == 1


def test_crossing_resets_merge_into_one_epoch():
    scene = Scene()
    resets = [end.reset(scene.network.now) for end in (scene.near, scene.far)]
    assert [scene.finish(each).error for each in resets] == [None, None]
    assert scene.near.generation == scene.far.generation == 1
    assert scene.near.unreported_reset is scene.far.unreported_reset is None
    scene.exchange()


@pytest.mark.parametrize("side", ["near", "far"])
def test_a_reset_in_mid_rendezvous_fails_both_sides_and_leaves_the_buffer(side):
    scene, buffer = Scene(Faults(delay=1e-3)), bytearray(len(BULK))
    operations = send(scene.near, BULK, sync=True), post(scene.far, buffer=memoryview(buffer))
    scene.wait(lambda: buffer[50_000])
    reset(scene, getattr(scene, side))
    assert all(isinstance(each.error, EndpointResetError) for each in operations)

    before = bytes(buffer)
    send(scene.near, BULK[::-1], sync=True)
    assert scene.read(scene.far) == BULK[::-1]
    assert buffer == before != BULK


@pytest.mark.parametrize("kind", [datagrams.RESET, datagrams.RESET_ACK])
def test_a_reset_outlasts_the_loss_of_its_datagrams(kind):
    scene = Scene()
    scene.drop = lambda packet: packet.kind == kind and sum(x.kind == kind for x in scene.sent) < 6
    operation = scene.near.reset(scene.network.now)
    send(scene.near, b"first of the new epoch")
    assert scene.finish(operation).error is None
    hear_of_reset(scene.far)
    assert scene.read(scene.far) == b"first of the new epoch"
    assert scene.far.generation == 1


def test_a_reset_during_a_close_makes_it_report_the_lost_data():
    scene = Scene()
    scene.drop = lambda packet: packet.kind == datagrams.DATA
    send(scene.near, b"never arrives")
    scene.near.close()
    scene.run(0.01)
    reset(scene, scene.far)
    scene.drop = lambda packet: False
    scene.wait(lambda: scene.near.ended and scene.far.ended)
    assert isinstance(scene.near.loss, EndpointResetError)
    assert isinstance(scene.far.cause, EndpointClosedError)
    pools.check_whole(scene.server)


def test_a_reset_that_crosses_the_end_marker_leaves_the_close_clean():
    scene = Scene()
    scene.near.close()
    scene.far.reset(scene.network.now)
    scene.wait(lambda: scene.near.ended and scene.far.ended)
    assert scene.near.loss is None
    assert isinstance(scene.far.cause, EndpointClosedError)
