import pytest

from aioucx.cli.calibrate.fit import Calibration, Line, crossover
from aioucx.cli.errors import CommandError

SIZES = [1 << power for power in range(23)]
EAGER = {size: 10e-6 + size / 1e9 for size in SIZES}
RNDV = {size: 500e-6 + size / 2e9 for size in SIZES}
SETTINGS = {
    "eager_overhead": 10e-6,
    "eager_bandwidth": 1e9,
    "rndv_overhead": 500e-6,
    "rndv_bandwidth": 2e9,
}


def test_a_fit_finds_the_lines_behind_the_times():
    assert Calibration.fit(EAGER, RNDV).settings() == SETTINGS


def test_a_disturbed_measurement_does_not_move_the_lines():
    assert Calibration.fit(EAGER | {1 << 22: 3 * EAGER[1 << 22]}, RNDV).settings() == SETTINGS


def test_sizes_that_always_go_eagerly_do_not_shape_the_lines():
    faster = {size: EAGER[size] / 3 for size in SIZES if size <= 65_536}
    assert Calibration.fit(EAGER | faster, RNDV).settings() == SETTINGS


def test_the_lines_cross_where_the_times_do_even_if_those_are_not_straight():
    ratios = dict(zip(SIZES[17:], [1.26, 1.05, 1.23, 1.07, 0.92, 0.81], strict=True))
    eager = {size: 90e-6 + size / 1.2e9 for size in ratios}
    fit = Calibration.fit(eager, {size: eager[size] * ratio for size, ratio in ratios.items()})
    assert 1 << 20 < crossover(fit.eager, fit.rndv) < 2 << 20


def test_times_that_bend_upward_give_no_overhead_below_the_quickest_message():
    bent = {size: 10e-6 + (size / 1e9) ** 2 * 1e4 for size in SIZES}
    assert Calibration.fit(bent, RNDV).eager.overhead == 10e-6


def test_times_that_do_not_grow_fit_no_line():
    with pytest.raises(CommandError, match="no line fits"):
        Calibration.fit(dict.fromkeys(SIZES, 1e-5), RNDV)


def test_the_lines_cross_only_if_rendezvous_moves_bytes_faster():
    assert crossover(Line(10e-6, 1e9), Line(500e-6, 2e9)) == 980_000
    assert crossover(Line(10e-6, 1e9), Line(500e-6, 1e9)) is None
