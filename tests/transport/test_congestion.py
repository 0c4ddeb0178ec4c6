"""A link of 100 Mbit/s with a round trip of 20 ms, and a queue of a quarter of their product."""

import pytest

from aioucx.testing.faults import Faults
from aioucx.transport.congestion import INITIAL_WINDOW, MIN_WINDOW, Congestion
from aioucx.transport.rtt import MAX_PROBE_INTERVAL, RoundTrip
from aioucx.wire import datagrams
from tests.simulation.scene import Scene, post, send
from tests.transport.flows import MBIT, flow_over, share, wide_area

RATE = 100e6 / 8
LINK = Faults(delay=0.010, bandwidth=RATE, queue=int(RATE * 0.020 / 4))
SECONDS = 5
CONVERGENCE = 3  # head starts, in which CUBIC gives a latecomer its share
MESSAGE = bytes(4 * 1024 * 1024)


def race(flows, head_start=0.0):
    """Each flow's part of the link's rate once all have started, and the part that was lost."""
    scene = Scene(LINK)
    scene.network.tap = None
    pairs = [(scene.near, scene.far), *(scene.connect() for _ in range(flows - 1))]
    bottleneck = scene.network.link(scene.client.address, scene.server.address)
    for near, far in pairs:
        scene.network.links[far.address, near.address] = bottleneck
        scene.run(head_start)
        send(near, *[MESSAGE] * 32)
        post(far)
    scene.run(CONVERGENCE * head_start)
    before = [far.session.reader.offset for _, far in pairs]
    scene.run(SECONDS)
    moved = [far.session.reader.offset - at for (_, far), at in zip(pairs, before, strict=True)]
    sent = sum(near.epoch.send_stream.window.next_psn for near, _ in pairs)
    return [each / SECONDS / RATE for each in moved], bottleneck.counts["overflowed"] / sent


def test_one_flow_fills_the_link_and_loses_little():
    (share,), loss = race(1)
    assert share >= 0.8
    assert loss < 0.02


@pytest.mark.parametrize("head_start", [0, 1])
def test_two_flows_share_the_link_fairly(head_start):
    (one, other), loss = race(2, head_start)
    assert (one + other) ** 2 / (2 * (one**2 + other**2)) >= 0.9
    assert one + other >= 0.8
    assert loss < 0.02


def test_the_window_shrinks_once_for_the_losses_of_one_round_trip():
    congestion = Congestion(RoundTrip(1e-4))
    congestion.handle_loss(psn=3, count=1, next_psn=16)
    shrunk = congestion.window
    congestion.handle_loss(psn=15, count=1, next_psn=20)
    assert congestion.window == shrunk < INITIAL_WINDOW
    for psn in range(16, 40):
        congestion.handle_loss(psn, 1, next_psn=psn + 1)
    assert congestion.window == MIN_WINDOW


def test_the_probe_timer_follows_the_round_trip_and_backs_off_to_a_limit():
    rtt = RoundTrip(0.5)
    for _ in range(100):
        rtt.handle_sample(0.02)
    assert 0.02 < rtt.probe_timeout < 0.025
    assert rtt.backed_off(2) == 4 * rtt.probe_timeout
    assert rtt.backed_off(1000) == MAX_PROBE_INTERVAL


def test_a_first_sample_that_spans_a_blocked_loop_hardly_slows_the_pace():
    rtt = RoundTrip(0.02)
    rtt.handle_sample(60)
    assert rtt.least == 0.02
    assert rtt.smoothed < 0.15


@pytest.mark.parametrize("rtt", [0.001, 0.02])
def test_after_an_outage_the_window_restarts_small_and_then_recovers(rtt):
    flow = flow_over(wide_area(rtt, 200 * MBIT)).start()
    network, sent = flow.network, []
    network.run(0.7)
    before = flow.near.path.congestion.window
    network.partition(flow.client.address, flow.server.address)
    network.run(3)
    network.heal()
    network.tap = lambda packet: packet.kind != datagrams.DATA or not sent.append(packet)
    assert network.run(2, until=lambda: sent)
    network.run(0.9 * rtt)
    assert len(sent) <= MIN_WINDOW < before / 4
    network.tap = None
    assert share(flow, warm_up=30 * rtt, seconds=0.3) >= 0.6


def test_a_receiver_that_was_only_blocked_does_not_shrink_the_window():
    flow = flow_over(Faults(delay=1e-3), socket_buffer=212_992).start()
    flow.network.run(0.1)
    before = flow.near.path.congestion.window
    flow.server.freeze()
    flow.network.run(0.4)
    flow.server.thaw()
    assert not flow.network.run(0.05, until=lambda: flow.near.path.congestion.window < before)
