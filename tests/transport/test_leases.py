import pytest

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
