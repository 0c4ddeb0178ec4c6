"""Long, disordered and shared links. The slow runs are at full size, and the others at a tenth."""

import pytest

from aioucx.testing.faults import Faults
from aioucx.transport.leases import MAX_STRETCH
from tests.simulation import pools
from tests.simulation.scene import Scene, post, send, take
from tests.transport.flows import MBIT, MIB, flow_over, rates, share, wide_area
from tests.transport.reno import EarlyDropLink, Reno

at_scale = pytest.mark.parametrize("scale", [0.1, pytest.param(1, marks=pytest.mark.slow)])
COMMON_BUFFER = 212_992  # all that most hosts allow


@at_scale
def test_a_sender_whose_loop_turns_every_10_ms_fills_the_link(scale):
    flow = flow_over(wide_area(0.02, scale * 100 * MBIT), sender={"latency": 0.01})
    assert share(flow.start()) >= 0.75


def test_a_busy_loop_that_notices_events_an_iteration_late_fills_the_link():
    """As asyncio's does: it looks for due timers and input before it runs the busy task."""
    flow = flow_over(wide_area(0.02), size=MIB).start()
    sender, network, delivered = flow.client, flow.network, []
    for _ in range(400):
        noticed = sender.engine.deadline <= network.now or bool(sender.socket.batches)
        sender.freeze()
        network.run(0.01)
        if noticed:
            sender.thaw()
            network.run(15e-6)
        delivered.append(flow.delivered)
    assert (delivered[-1] - delivered[-201]) / 2 >= 0.8 * network.faults.bandwidth


@at_scale
def test_datagrams_that_come_late_are_hardly_repeated_and_do_not_slow_the_rest(scale):
    flow = flow_over(wide_area(0.02, scale * 100 * MBIT, reorder=0.01, reorder_delay=0.006))
    assert share(flow.start()) >= 0.85
    link = flow.network.link(flow.client.address, flow.server.address)
    needless = flow.near.counters["retransmits"] - link.counts["overflowed"]
    assert needless < link.counts["reordered"] / 4


@at_scale
def test_a_small_socket_buffer_fills_a_long_path_and_drops_nothing(scale):
    buffer = max(int(scale * COMMON_BUFFER), 32 * 1024)
    flow = flow_over(wide_area(0.1, scale * 100 * MBIT), socket_buffer=buffer)
    assert share(flow.start()) >= 0.85
    assert flow.server.stats().socket_drops == 0


@at_scale
def test_messages_of_a_mebibyte_in_turn_fill_a_long_path(scale):
    assert share(flow_over(wide_area(0.1, scale * 100 * MBIT), size=MIB).start()) >= 0.85


def test_a_round_trip_longer_than_a_lease_lasts_is_filled_too():
    flow = flow_over(wide_area(0.6, 3 * MBIT), size=MIB, socket_buffer=COMMON_BUFFER // 4)
    assert share(flow.start(), warm_up=20, seconds=5) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("size", [MIB // 16, 4 * MIB, 512 * MIB])
def test_default_settings_fill_a_gigabit_at_100_ms_within_the_bound_on_memory(size):
    flow = flow_over(wide_area(0.1, 1000 * MBIT), size).start()
    pool, held = flow.server.engine._context.socket_pool, [0]
    flow.network.run(5, until=lambda: held.append(max(held.pop(), pool.reordered)))
    assert share(flow, warm_up=0, seconds=2) >= 0.8
    assert held[0] <= pool.size + MAX_STRETCH
    assert flow.server.stats().unexpected_peak <= flow.server.config.recv_budget


def test_credit_for_little_more_than_a_long_path_holds_fills_it():
    flow = flow_over(wide_area(0.1, 125 * MBIT), MIB // 2, mtu=9000, recv_budget=8 * MIB)
    assert share(flow.start(), warm_up=3, seconds=2) >= 0.85


@pytest.mark.parametrize(
    ("rtt", "rate", "seconds"), [(0.02, 10, 12), pytest.param(0.02, 30, 20, marks=pytest.mark.slow)]
)
def test_with_a_small_window_it_takes_about_what_reno_takes(rtt, rate, seconds):
    flow = flow_over(wide_area(rtt, rate * MBIT), size=64 * MIB)
    network, ends = flow.network, (flow.client.address, flow.server.address)
    link = network.links[ends] = EarlyDropLink(network.faults, network.random)
    ours, renos = rates([flow.start(), Reno(network, link)], seconds / 4, seconds)
    assert 2 / 3 < ours / renos < 3 / 2
    assert ours + renos > 0.85 * rate * MBIT


@pytest.mark.parametrize("busy", ["sender", "receiver"])
def test_a_busy_host_does_not_look_like_a_long_path(busy):
    faults = Faults(delay=50e-6)
    flow = flow_over(faults, socket_buffer=COMMON_BUFFER, **{busy: {"latency": 0.01}}).start()
    flow.network.run(1.5)
    assert flow.delivered > MIB
    assert flow.server.engine._context.socket_pool.stretched == 0
    assert flow.server.stats().socket_drops == 0


def test_a_receiver_that_stalls_on_a_long_path_loses_nothing_and_its_pool_becomes_whole():
    scene = Scene(wide_area(0.1, 20 * MBIT), socket_buffer=COMMON_BUFFER // 4)
    scene.network.tap = None
    send(scene.near, message := bytes(range(256)) * 24_000)
    receive, pool = post(scene.far), scene.server.engine._context.socket_pool
    scene.wait(lambda: pool.stretched > 2 * pool.size)
    scene.server.freeze()
    scene.run(0.3)
    scene.server.thaw()
    assert take(scene.finish(receive)) == message
    assert scene.server.stats().socket_drops > 0
    scene.run(30)
    pools.check_whole(scene.server)
    assert pool.stretched == 0
