import sys

import pytest

from aioucx.config import Config
from aioucx.engine.trust import Origin
from aioucx.errors import ConnectError
from aioucx.transport.cookies import SECRET_LIFETIME
from aioucx.wire import datagrams, handshake
from tests.simulation import pools
from tests.simulation.scene import Scene, send
from tests.simulation.simulator import Network, Node, Packet

STRANGER = ("stranger", 1)
HANDSHAKE = (datagrams.HELLO, datagrams.CHALLENGE, datagrams.CONFIRM, datagrams.ACCEPT)


def hello(client_id, padding=handshake.HELLO_PADDING):
    return handshake.pack(datagrams.HELLO, client_id, bytes(padding))


def refusal(scene, client):
    dial = scene.finish(client.connect(scene.server.address))
    assert isinstance(dial.error, ConnectError)
    return str(dial.error)


@pytest.mark.parametrize("kind", HANDSHAKE)
def test_a_handshake_outlasts_the_loss_of_any_of_its_datagrams(kind):
    scene = Scene()
    scene.sent.clear()
    scene.drop = lambda packet: packet.kind == kind and sum(x.kind == kind for x in scene.sent) < 4
    scene.exchange(*scene.connect())
    assert len(scene.server.opened) == 2


@pytest.mark.parametrize("origin", [each for each in Origin if each is not Origin.OURS])
@pytest.mark.parametrize("answers", ["a", "ca", "wa", "cwa", "wca", "waca"])
def test_no_order_of_answers_makes_a_client_talk_to_a_stranger(answers, origin):
    scene = Scene()
    client, cookie = Node(scene.network, scene.config), bytes(handshake.COOKIE_SIZE)
    client.identify = lambda *_: origin
    scene.sent.clear()
    dial = client.connect(STRANGER)
    scene.wait(lambda: scene.sent)
    client_id = scene.sent[0].header.connection_id
    packed = {
        "c": handshake.pack_challenge(client_id, cookie, b""),
        "w": handshake.pack_wait(client_id, cookie, 0),
        "a": handshake.pack(datagrams.ACCEPT, client_id, scene.far.local.pack()),
    }
    for answer in answers:
        scene.deliver(Packet(STRANGER, client.address, packed[answer]))
    assert isinstance(scene.finish(dial).error, ConnectError)
    assert not client.opened


def test_a_replayed_handshake_opens_nothing_and_disturbs_nothing():
    scene = Scene()
    recorded = scene.sent[: len(HANDSHAKE)]
    assert tuple(each.kind for each in recorded) == HANDSHAKE
    scene.exchange()
    scene.deliver(*recorded)
    scene.run()
    assert (scene.server.opened, scene.client.opened) == ([scene.far], [scene.near])
    scene.exchange()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("lifetimes", [0, 0.9, 1.1, 1.9, 2.1, 100])
def test_a_recorded_connection_cannot_be_replayed(lifetimes, restart):
    scene = Scene()
    send(scene.near, b"pay me")
    scene.near.close()
    scene.wait(lambda: scene.far.ended and scene.near.ended)
    recorded, server = scene.sent.copy(), scene.server
    if restart:
        server.kill()
        server = Node(scene.network, address=server.address)
    server.opened.clear()
    scene.run(lifetimes * SECRET_LIFETIME)
    for packet in recorded:
        scene.deliver(packet)
    assert not server.opened
    assert server.stats().stale_epoch_drops


def test_a_cookie_is_good_only_at_the_address_that_it_was_sent_to():
    scene = Scene()
    confirm = next(each for each in scene.sent if each.kind == datagrams.CONFIRM)
    scene.deliver(confirm._replace(source=STRANGER))
    assert scene.sent[-1].kind == datagrams.CHALLENGE
    assert scene.server.opened == [scene.far]


@pytest.mark.parametrize("version", [handshake.VERSION, 1])
def test_a_stranger_gets_no_more_bytes_than_it_sent(version):
    scene = Scene()
    for kind in range(datagrams.KIND_MASK + 1):
        for size in range(0, 100, 3):
            scene.sent.clear()
            data = datagrams.pack(kind, version, 5, handshake.MAGIC, body=bytes(size))
            scene.deliver(Packet(STRANGER, scene.server.address, data))
            assert sum(len(x.data) for x in scene.sent if x.destination == STRANGER) <= len(data)


def test_half_open_handshakes_leave_memory_flat_and_a_real_client_connects():
    scene = Scene()
    scene.network.tap = lambda packet: packet.destination[0] != STRANGER[0]

    def flood(ids):
        for id in ids:
            scene.network.deliver(Packet((STRANGER[0], id), scene.server.address, hello(id)))
            if id % 16 == 0:
                scene.deliver()
                scene.network.links.clear()

    flood(range(1000))
    dial = scene.client.connect(scene.server.address)
    flood(range(1000, 2000))
    assert dial.connection is not None
    blocks = sys.getallocatedblocks()
    flood(range(2000, 100_001))
    assert sys.getallocatedblocks() - blocks < 1000
    assert scene.server.stats().malformed_drops == scene.server.stats().socket_drops == 0
    scene.exchange(dial.connection, scene.server.opened[-1])


def test_a_client_of_wire_version_1_is_refused_at_once_with_both_versions():
    scene = Scene()
    hello = bytes.fromhex("00 e400 0a 01000000 0102030405060708 61554358 00000000 00000000")
    scene.deliver(Packet(STRANGER, scene.server.address, hello + bytes(200)))
    (answer,) = [each.data for each in scene.sent if each.destination == STRANGER]
    header = bytes.fromhex("00 4d00 0e 02000000 0102030405060708 61554358 01000000 00000000")
    assert answer == header + b"it speaks wire version 2, and this side version 1"


def test_a_server_of_wire_version_1_fails_a_dial_at_once_with_both_versions():
    scene, text = Scene(), b"it speaks wire version 1, and this side version 2"

    def answer_as_version_1(packet):
        if packet.kind == datagrams.HELLO:
            assert packet.data[:8] == bytes.fromhex("00 e400 0a 02000000")
            start, end = bytes.fromhex("00 4d00 0e 01000000"), b"aUCX" + bytes(8)
            reject = start + packet.data[8:16] + end + text
            scene.network.deliver(Packet(packet.destination, packet.source, reject))
            return True

    scene.drop, start = answer_as_version_1, scene.network.now
    assert text.decode() in refusal(scene, scene.client)
    assert scene.network.now - start < 0.01


def test_a_refusal_with_an_unknown_number_keeps_its_text():
    assert handshake.Refusal.unpack(999, b"no\n") == (handshake.RefusalCode.OTHER, "no\\n")


def test_a_connection_that_the_budget_cannot_back_is_refused():
    scene = Scene(recv_budget="64 KiB")
    for _ in range(20):
        scene.connect()
    assert "recv_budget=65536" in refusal(scene, scene.client)
    scene.near.abort()
    scene.wait(lambda: scene.far.ended)
    scene.exchange(*scene.connect())


@pytest.mark.parametrize(
    ("icmp", "cause", "seconds"), [(True, "port is closed", 0), (False, "connect_timeout=3 s", 3)]
)
def test_a_connect_to_nobody_fails_at_once_only_where_icmp_is_reported(icmp, cause, seconds):
    network = Network()
    network.icmp, start = icmp, network.now
    client = Node(network, Config(connect_timeout=3))
    dial = client.connect(STRANGER)
    assert network.run(10, until=lambda: dial.done)
    assert cause in str(dial.error)
    assert network.now - start == pytest.approx(seconds, abs=0.01)
    pools.check_whole(client)
