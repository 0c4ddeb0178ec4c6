import pytest

from aioucx.config import Config
from aioucx.transport.leases import (
    LEASE_TERM,
    SMALL_CHARGE,
    SWEEP_INTERVAL,
    Lease,
    SocketPool,
    charge,
    largest_within,
)
from tests.simulation import pools
from tests.simulation.scene import Scene, post, send, take
from tests.simulation.simulator import Network, Node
from tests.transport.flows import MIB, Flow, fairness, rates


def test_the_largest_datagram_within_some_room_fits_it():
    assert largest_within(SMALL_CHARGE - 1) == 0
    for room in range(SMALL_CHARGE, 70_000, 7):
        assert 0 < charge(largest_within(room)) <= room


def test_a_silent_holder_loses_its_lease_only_after_the_term():
    pool, lease = SocketPool(425_984, lambda: None), Lease(lambda: None)
    pool.handle_read(lease, SMALL_CHARGE, wants_more=True)
    for _ in range(round(LEASE_TERM / SWEEP_INTERVAL)):
        pool.sweep()
    assert lease.size == pool.size - pool.free > 0
    pool.sweep()
    assert (lease.size, pool.free) == (0, pool.size)


@pytest.mark.parametrize("mtu", [1500, 65535])
def test_an_incast_overruns_no_socket_buffer_and_leaves_the_pool_whole(mtu):
    scene, message = Scene(mtu=mtu, socket_buffer=212_992), bytes(300_000)
    pairs = [scene.connect() for _ in range(32)]
    receives = [post(far) for _, far in pairs]
    for near, _ in pairs:
        send(near, message, sync=True)
    deadline = scene.network.now + 5
    while not all(each.done for each in receives):
        scene.server.freeze()  # so that everything the senders may send piles up
        scene.run(0.001)
        scene.server.thaw()
        scene.run(0.0001)
        assert scene.network.now < deadline
    assert all(take(each) == message for each in receives)
    assert scene.server.stats().socket_drops == 0
    scene.run(30)
    pools.check_whole(scene.server)


def incast(senders, **settings):
    """Flows to a server that takes a datagram in 0.2 ms, and so is their bottleneck."""
    network, config = Network(mtu=65535), Config(**settings)
    server = Node(network, config, latency=200e-6, reads=1)
    flows = [Flow(Node(network, config), server, 16 * MIB) for _ in range(senders)]
    return [flow.start(tasks=2) for flow in flows]


@pytest.mark.parametrize(("senders", "buffer"), [(16, 4 * MIB), (64, 4 * MIB), (16, 212_992)])
def test_senders_that_take_turns_each_get_their_part_of_a_second(senders, buffer):
    flows = incast(senders, socket_buffer=buffer)
    assert fairness(rates(flows, 0.3, 1)) > 0.95
    assert flows[0].server.stats().socket_drops == 0


def test_a_bulk_sender_in_an_incast_is_seldom_woken():
    flows, heard = incast(16), []
    network, server = flows[0].network, flows[0].server
    network.run(0.3)
    network.tap = lambda packet: heard.append(packet.source == server.address) or True
    moved = sum(rates(flows, 0, 0.3)) * 0.3
    assert sum(heard) / (moved / MIB) < 3


def test_a_small_request_passes_the_senders_that_wait_for_a_turn():
    flows = incast(16)
    network, asker = flows[0].network, Flow(Node(flows[0].network), flows[0].server)
    network.run(0.3)
    send(asker.near, bytes(2000))
    receive = post(asker.far)
    assert network.run(0.05, until=lambda: receive.done)
