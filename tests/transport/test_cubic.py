"""The window against the formulas of RFC 9438."""

import pytest

from aioucx.transport.congestion import Congestion
from aioucx.transport.cubic import Cubic
from aioucx.transport.rtt import RoundTrip


def windows(prior, rtt, seconds):
    """The window in each round trip after a loss."""
    cubic, history = Cubic(0.7 * prior, prior, prior), [0.7 * prior]
    for turn in range(round(seconds / rtt)):
        window = history[-1]
        for part in range(10):
            window = cubic.grow(window, history[-1] / 10, rtt, (turn + part / 10) * rtt)
        history.append(window)
    return history


def test_a_large_window_follows_the_cubic_curve():
    plateau_at = (0.3 * 1000 / 0.4) ** (1 / 3)
    for turn, window in enumerate(windows(1000, 0.1, 15)):
        assert window == pytest.approx(0.4 * (turn / 10 - plateau_at) ** 3 + 1000, rel=0.01)


def test_a_small_window_grows_as_fast_as_reno_does_on_average():
    history = windows(100, 0.005, 0.2)
    assert history[40] - history[0] == pytest.approx(40 * 3 * 0.3 / 1.7, rel=0.02)


def test_a_cut_is_undone_only_when_all_its_losses_were_spurious():
    congestion = Congestion(RoundTrip(0.02))
    before = congestion.window
    congestion.handle_loss(psn=3, count=2, next_psn=16)
    congestion.handle_spurious_loss(2)
    assert congestion.window == 0.7 * before
    congestion.handle_spurious_loss(3)
    assert congestion.window == before


@pytest.mark.parametrize(("queue", "expected"), [(0.002, range(70, 102)), (0.02, [64, 80, 96])])
def test_behind_a_long_queue_on_a_short_path_the_window_opens_in_steps(queue, expected):
    rtt = RoundTrip(1e-4)
    for _ in range(50):
        rtt.handle_sample(queue)
    congestion, opened = Congestion(rtt), set()
    congestion.window = 100
    congestion.handle_loss(psn=0, count=1, next_psn=0)
    while congestion.window < 102:
        opened.add(congestion.allowance(0, 0.0))
        congestion.handle_delivered(10, 1, 0.0)
    assert sorted(opened) == list(expected)
