"""What the network says against a connection: refusals, and sizes that never pass."""

from dataclasses import replace

import pytest

from aioucx.config import Config
from aioucx.engine.keepalive_group import MAX_WATCHERS
from aioucx.engine.port_check import REPEAT_TIME
from aioucx.errors import PeerLostError, PeerTimeoutError
from aioucx.testing.faults import Faults
from aioucx.wire import datagrams
from tests.simulation.scene import Scene, post, send, take

KEEPALIVE = Config().keepalive
BULK = bytes(range(256)) * 2000


def reject(scene, seconds):
    """Have a firewall answer every datagram with "port unreachable", for so long."""
    scene.drop = lambda packet: scene.network.refuse(packet) or True
    scene.run(seconds)
    scene.drop = lambda packet: False


def narrow(scene, size):
    scene.network.set_faults(replace(scene.network.faults, max_size=size))


@pytest.mark.parametrize("message", [b"small", BULK], ids=len)
def test_a_firewall_that_rejects_for_100_ms_ends_nothing_however_often(message):
    scene = Scene()
    for _ in range(5):
        send(scene.near, message)
        receive = post(scene.far)
        scene.run(2e-4 if message is BULK else 0)
        reject(scene, 0.1)
        assert scene.near.port_check is not None
        assert take(scene.finish(receive)) == message


def test_a_refusal_that_repeats_ends_the_connection():
    scene = Scene()
    send(scene.near, b"hello")
    reject(scene, REPEAT_TIME - 0.01)
    assert not scene.near.ended
    reject(scene, 0.02)
    assert isinstance(scene.near.cause, PeerLostError)
    assert "is gone: the port is closed" in str(scene.near.cause)


def test_an_old_refusal_that_is_read_late_is_no_repetition():
    scene = Scene()
    scene.server.freeze()
    send(scene.near, b"hello")
    reject(scene, 0.1)
    refused = scene.sent[-1]
    scene.run(2 * REPEAT_TIME)
    scene.network.refuse(refused)
    scene.run(0.1)
    assert not scene.near.ended


@pytest.mark.parametrize("rtt", [1e-4, 0.6])
def test_a_crowd_learns_of_its_peer_s_death_within_two_keepalives(rtt):
    scene = Scene(Faults(delay=rtt / 2))
    crowd = [scene.connect(scene.client)[1] for _ in range(2 * MAX_WATCHERS)]
    scene.network.icmp = True
    scene.client.kill()
    scene.run(2 * KEEPALIVE)
    assert all(isinstance(each.cause, PeerLostError) for each in crowd)


def test_replays_from_elsewhere_do_not_hide_a_death():
    scene = Scene()
    replay = scene.forge(datagrams.PING)._replace(source=("stranger", 1))
    scene.network.icmp = True
    scene.client.kill()
    for _ in range(100):
        scene.deliver(replay)
        scene.run(2 * KEEPALIVE / 100)
    assert isinstance(scene.far.cause, PeerLostError)


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(("rtt", "timeout"), [(1e-4, 1), (1e-4, 300), (0.1, 10)])
def test_a_path_that_carries_only_1000_bytes_is_named_on_both_sides(rtt, timeout, later):
    scene = Scene(Faults(delay=rtt / 2, max_size=None if later else 1000), peer_timeout=timeout)
    send(scene.near, BULK)
    receive = post(scene.far)
    if later:
        scene.wait(lambda: scene.far.session.reader.offset > len(BULK) // 4)
        narrow(scene, 1000)
    scene.finish(receive, within=timeout)
    assert isinstance(scene.near.loss, PeerTimeoutError)
    for error in scene.near.loss, receive.error:
        assert "does not carry datagrams of 1200 bytes" in str(error)


def test_a_path_that_is_too_narrow_for_a_while_ends_nothing():
    scene = Scene(Faults(delay=1e-4, max_size=1000), peer_timeout=20)
    send(scene.near, BULK)
    receive = post(scene.far)
    scene.run(8)
    narrow(scene, None)
    assert take(scene.finish(receive)) == BULK
