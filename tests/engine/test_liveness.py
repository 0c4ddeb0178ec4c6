import pytest

from aioucx.config import Config
from aioucx.engine.keepalive_group import MAX_WATCHERS
from aioucx.errors import EndpointClosedError, PeerLostError, PeerTimeoutError
from aioucx.testing.faults import Faults
from tests.simulation import pools
from tests.simulation.scene import Scene, post, send, take
from tests.simulation.simulator import Node

KEEPALIVE = Config().keepalive


def test_a_peer_that_is_blocked_for_a_minute_survives_and_starves_nobody():
    scene = Scene(socket_buffer="32 KiB")
    other = scene.connect()
    bulk, receive = bytes(1_000_000), post(scene.far)
    send(scene.near, bulk)
    scene.wait(lambda: scene.far.session.reader.offset > 100_000)
    scene.client.freeze()
    send(other[0], bulk)
    assert take(scene.finish(post(other[1]), within=2)) == bulk
    scene.run(60)
    scene.client.thaw()
    assert take(scene.finish(receive)) == bulk
    scene.exchange()


def test_a_node_that_wakes_does_not_blame_its_peer_for_the_silence():
    scene = Scene(peer_timeout=5)
    for node in (scene.client, scene.server):
        node.freeze()
    scene.run(60)
    scene.client.thaw()
    scene.run(2)
    scene.server.thaw()
    scene.run(10)
    scene.exchange()


def test_keepalives_keep_an_idle_connection_alive_under_loss():
    scene = Scene(Faults(loss=0.1, delay=1e-3), peer_timeout=20)
    scene.run(600)
    assert len(scene.sent) < 4 * 600 / KEEPALIVE
    scene.exchange()


def crowd_of(scene):
    return [scene.connect(scene.client)[0] for _ in range(2 * MAX_WATCHERS)]


@pytest.mark.parametrize("quiet_time", [5, 10, 14])
def test_a_crowd_bears_a_blocked_peer_for_as_long_as_one_endpoint_does(quiet_time):
    scene = Scene(peer_timeout=60)
    crowd = crowd_of(scene)
    scene.run(quiet_time)
    scene.server.freeze()
    scene.run(60 - KEEPALIVE - 0.5)
    assert not any(each.ended for each in crowd)
    scene.run(KEEPALIVE + 1)
    assert scene.near.ended
    scene.run(60 / 4)
    assert all(each.ended for each in crowd)


def test_a_crowd_stays_alive_under_loss():
    scene = Scene(Faults(loss=0.2, delay=1e-3), peer_timeout=40)
    crowd = crowd_of(scene)
    scene.run(600)
    assert not any(each.ended for each in crowd)


def test_silence_ends_a_connection_at_peer_timeout():
    scene = Scene(peer_timeout=7)
    scene.client.kill()
    receive = post(scene.far)
    scene.run(6.9)
    assert not receive.done
    assert isinstance(scene.finish(receive, within=0.2).error, PeerTimeoutError)
    assert "peer_timeout=7 s" in str(receive.error)


@pytest.mark.parametrize("sign", ["icmp", "restart"])
def test_a_dead_peer_is_noticed_within_two_keepalives_and_its_credit_returns(sign):
    scene = Scene()
    for text in (bytes(30_000), b"last words"):
        send(scene.near, text)
    operations = post(scene.far, tag=9), send(scene.far, b"", sync=True)
    scene.run(0.01)
    scene.client.kill()
    if sign == "icmp":
        scene.network.icmp = True
    else:
        Node(scene.network, address=scene.client.address)
    scene.wait(lambda: scene.far.ended, within=2 * KEEPALIVE)
    assert [type(each.error) for each in operations] == [PeerLostError] * 2
    assert [scene.read(scene.far), scene.read(scene.far)] == [bytes(30_000), b"last words"]
    pools.check_whole(scene.server)


@pytest.mark.parametrize("seed", range(20))
def test_a_close_under_loss_delivers_everything_and_then_a_clean_end(seed):
    scene = Scene(Faults(loss=0.05, delay=1e-4), seed=seed)
    messages = [bytes([n]) * 300 for n in range(100)]
    for message in messages:
        send(scene.near, message)
    scene.near.close()
    scene.wait(lambda: scene.near.ended)
    scene.client.kill()
    assert scene.near.loss is None
    assert [scene.read(scene.far) for _ in messages] == messages
    with pytest.raises(EndpointClosedError):
        scene.read(scene.far)


def test_a_close_that_makes_no_progress_gives_up_at_close_timeout():
    scene = Scene(close_timeout=4)
    send(scene.near, b"nobody receives this", sync=True)
    scene.near.close()
    scene.run(3.9)
    assert not scene.near.ended
    scene.run(0.2)
    assert isinstance(scene.near.loss, PeerTimeoutError)
    assert isinstance(scene.far.cause, PeerLostError)
