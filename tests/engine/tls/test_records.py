"""What someone on the path can and cannot do to an open session."""

from random import Random

import pytest

from aioucx.engine.tls.records import RECORD_OVERHEAD, RECORD_SIZE
from aioucx.errors import PeerLostError
from aioucx.testing.faults import Faults
from aioucx.wire import datagrams, frames
from aioucx.wire.datagrams import HEADER_SIZE
from tests.certificates import key_file
from tests.simulation import pools
from tests.simulation.scene import Scene, command, post, send, take

MESSAGES = [b"first", b"second", b"third"]
NOISE = Random(0).randbytes(600_000)


def held_records(scene):
    """The records of three messages, which never reach the server."""
    scene.drop = lambda packet: packet.source == scene.client.address
    scene.sent.clear()
    records = {}
    for message in MESSAGES:
        outbox = scene.near.session.outbox
        outbox.write_message(frames.FRAME.pack(frames.EAGER, len(message), 0) + message)
        records[message] = b"".join(outbox.pull(1000))
    return list(records.values())


def deliver_stream(scene, stream):
    psn = scene.far.epoch.receive_stream.expected
    scene.deliver(scene.forge(datagrams.DATA, psn=psn, body=stream))


def read_to_the_end(scene):
    """The messages that the server's program gets before its error, which is no clean close."""
    messages = []
    with pytest.raises(PeerLostError):
        while True:
            messages.append(take(scene.finish(post(scene.far))))
    return messages


@pytest.mark.parametrize(
    ("order", "genuine"),
    [((0, 1, 2), 3), ((0, 2), 1), ((0, 1, 1, 2), 2), ((1, 0, 2), 0)],
    ids=["untouched", "dropped", "repeated", "swapped"],
)
def test_a_record_counts_only_in_its_place(order, genuine):
    scene = Scene(key_file=key_file())
    records = held_records(scene)
    for index in order:
        deliver_stream(scene, records[index])
    assert scene.far.ended == (genuine < 3)
    scene.deliver(scene.forge(datagrams.ABORT))
    assert read_to_the_end(scene) == MESSAGES[:genuine]
    pools.check_whole(scene.server)


def test_a_flipped_bit_anywhere_in_a_record_delivers_nothing_of_it():
    for at in range(RECORD_OVERHEAD + frames.FRAME_SIZE + len(MESSAGES[1])):
        scene = Scene(key_file=key_file())
        first, second, third = held_records(scene)
        damaged = bytearray(second)
        damaged[at] ^= 1 << at % 8
        for record in first, damaged, third:
            deliver_stream(scene, bytes(record))
        scene.deliver(scene.forge(datagrams.ABORT))  # a longer length makes it wait for more
        assert read_to_the_end(scene) == MESSAGES[:1], at


@pytest.mark.parametrize("kept", [0, 1, 5, 20, -1])
def test_a_stream_that_is_cut_before_its_end_marker_is_no_clean_close(kept):
    scene = Scene(key_file=key_file(), peer_timeout=5)
    send(scene.near, b"whole")
    scene.run(0.1)
    scene.sent.clear()
    scene.drop = lambda packet: packet.source == scene.client.address
    command(scene.near.close)
    scene.wait(lambda: any(each.kind == datagrams.DATA for each in scene.sent))
    ending = next(each for each in scene.sent if each.kind == datagrams.DATA).data[HEADER_SIZE:]
    if kept:
        deliver_stream(scene, ending[:kept])
    assert read_to_the_end(scene) == [b"whole"]


@pytest.mark.parametrize("kind", [frames.EAGER, frames.END])
def test_a_frame_in_the_clear_is_not_believed(kind):
    scene = Scene(key_file=key_file())
    deliver_stream(scene, frames.FRAME.pack(kind, 0, 0))
    assert read_to_the_end(scene) == []
    assert "TLS record" in str(scene.far.cause)


def test_a_bad_record_ends_no_other_connection():
    scene = Scene(key_file=key_file())
    other = scene.connect()
    deliver_stream(scene, bytes(100))
    assert scene.far.ended
    scene.exchange(*other)


@pytest.mark.parametrize("mtu", [1500, 65535])
def test_messages_of_the_sizes_around_a_record_arrive_whole(mtu):
    scene = Scene(mtu=mtu, key_file=key_file())
    edges = 0, 570, 1400, RECORD_SIZE, 4 * RECORD_SIZE, frames.MAX_BODY
    for size in (edge + more for edge in edges for more in range(-45, 45, 11) if edge + more >= 0):
        for sync in False, True:
            send(scene.near, NOISE[:7], NOISE[7:size], sync=sync)
            assert scene.read(scene.far) == NOISE[: max(size, 7)]


@pytest.mark.parametrize("count", [2, 20, 70, 200])
def test_messages_that_wait_for_company_leave_in_records_of_any_number(count):
    scene = Scene(mtu=65535, key_file=key_file(), rndv_thresh="inf")
    for _ in range(3):  # which earns the credit and the lease for one batch
        send(scene.near, NOISE)
        scene.read(scene.far)
    for tag in range(count):
        scene.near.session.sender.send_inline(frames.TAG_CHANNEL, tag, NOISE[:1000])
    command(scene.near.wake)
    assert [scene.read(scene.far, tag) for tag in range(count)] == [NOISE[:1000]] * count


def test_a_flush_waits_for_the_last_record_of_a_batch_that_leaves_in_many():
    scene = Scene(Faults(delay=1e-3, loss=0.1), key_file=key_file(), rndv_thresh="inf")
    for size in range(60_000, 61_500, 50):
        scene.finish(send(scene.near, NOISE[:size]))
        scene.finish(command(scene.near.flush, False, scene.network.now))
        assert scene.far.stats().bytes_received == scene.near.stats().bytes_sent
        scene.read(scene.far)


def test_a_repair_repeats_the_ciphertext():
    scene = Scene(Faults(delay=1e-3, loss=0.1), key_file=key_file())
    send(scene.near, NOISE)
    assert scene.read(scene.far) == NOISE
    assert scene.near.counters["retransmits"] > 10
    payloads = {}
    for each in scene.sent:
        if each.kind == datagrams.DATA and each.source == scene.client.address:
            psn, payload = each.header.psn + each.header.segment, each.data[HEADER_SIZE:]
            assert payloads.setdefault(psn, payload) == payload
    assert sum(map(len, payloads.values())) < 1.02 * len(NOISE)


def test_a_small_message_overtakes_a_transfer_as_soon_as_without_tls():
    def delay(**settings):
        scene = Scene(Faults(delay=1e-3, bandwidth=12.5e6), **settings)
        send(scene.near, NOISE * 10, tag=1)
        post(scene.far, 1)
        scene.run(0.2)
        send(scene.near, b"urgent", tag=2)
        start = scene.network.now
        assert scene.read(scene.far, 2) == b"urgent"
        return scene.network.now - start

    assert delay(key_file=key_file()) < delay() + 0.003 < 0.03
