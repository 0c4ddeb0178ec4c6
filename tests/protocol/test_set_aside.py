"""A worker's receive leaves a peer that is frozen, but not one that is merely far or slow."""

import pytest

from aioucx.testing.faults import Faults
from aioucx.units import MIB
from aioucx.wire.frames import ALL_BITS
from tests.simulation.scene import Scene, command, post, send, take
from tests.simulation.simulator import Node

DATA = bytes(2 * MIB)
PEERS = 8


def receive_any(scene):
    return command(scene.server.engine.recv, 0, 0, ALL_BITS, None)


def distant_peers(delay, sync=False):
    scene = Scene(Faults(delay=delay), mtu=9000)
    pairs = [scene.connect() for _ in range(PEERS)]
    for near, _ in pairs:
        send(near, DATA, sync=sync)
    return scene, [far for _, far in pairs], scene.network.now


@pytest.mark.parametrize("delay", [0.075, 0.15])
def test_one_loop_takes_from_distant_peers_about_as_fast_as_a_receive_for_each(delay):
    scene, ends, start = distant_peers(delay)
    for receive in [post(end) for end in ends]:
        scene.finish(receive)
    side_by_side = scene.network.now - start
    scene, _, start = distant_peers(delay)
    for _ in range(PEERS):
        assert take(scene.finish(receive_any(scene))) == DATA
    assert scene.network.now - start < 1.3 * side_by_side


def test_a_distant_rendezvous_is_not_set_aside():
    scene, _, _ = distant_peers(0.15, sync=True)
    for _ in range(PEERS):
        receive = scene.finish(receive_any(scene))
        assert receive.transfer.times_set_aside == 0
        assert take(receive) == DATA


@pytest.mark.parametrize("turn", [0.12, 0.7, 3.0])
def test_peers_whose_loops_turn_slow_all_get_their_message_through(turn):
    scene = Scene()
    nodes = [Node(scene.network) for _ in range(4)]
    for node in nodes:
        send(scene.connect(node)[0], b"from a slow loop", sync=True)
    scene.run(0.01)
    for node in nodes:
        node._latency = turn
    for _ in nodes:
        receive = scene.finish(receive_any(scene), within=3 * turn + 1)
        assert receive.transfer.times_set_aside <= 2
        assert take(receive) == b"from a slow loop"
