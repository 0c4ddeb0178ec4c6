import pytest

from aioucx.cli.calibrate.fit import Line, crossover, fit_line
from aioucx.cli.errors import CommandError

TIMES = {1 << power: 10e-6 + (1 << power) / 1e9 for power in range(23)}


def test_a_fit_finds_the_line_behind_the_times():
    line = fit_line(TIMES)
    assert (line.overhead, line.bandwidth) == pytest.approx((10e-6, 1e9))


def test_disturbed_measurements_do_not_move_the_line():
    line = fit_line(TIMES | {4: TIMES[4] / 7, 1 << 22: 3 * TIMES[1 << 22]})
    assert (line.overhead, line.bandwidth) == pytest.approx((10e-6, 1e9))


def test_times_that_do_not_grow_fit_no_line():
    with pytest.raises(CommandError, match="no line fits"):
        fit_line({1: 2e-5, 1024: 1e-5})


def test_the_lines_cross_only_if_rendezvous_moves_bytes_faster():
    assert crossover(Line(10e-6, 1e9), Line(500e-6, 2e9)) == 980_000
    assert crossover(Line(10e-6, 1e9), Line(500e-6, 1e9)) is None
