import contextlib
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioucx import Config, units
from aioucx.testing.faults import Faults


@pytest.mark.parametrize("typed", ["8k", "8KB", "8 KiB", " 8192 ", "8_192 bytes", 8192, 8192.0])
def test_every_spelling_of_a_size_gives_the_same_bytes(typed):
    assert units.parse_size(typed) == 8192


@pytest.mark.parametrize(
    ("parse", "typed", "value"),
    [
        (units.parse_size, "1.5 MiB", 1_572_864),
        (units.parse_size, "2t", 2 << 40),
        (units.parse_size, 2**63 - 1, 2**63 - 1),
        (units.parse_time, "250ns", 250e-9),
        (units.parse_time, "10 US", 10e-6),
        (units.parse_time, "10 \N{MICRO SIGN}s", 10e-6),
        (units.parse_time, "10ms", 0.01),
        (units.parse_time, "5m", 300),
        (units.parse_time, "30 Seconds", 30),
        (units.parse_time, "1 minute", 60),
        (units.parse_time, "250 msec", 0.25),
        (units.parse_time, "1h30m", 5400),
        (units.parse_time, "1 min 30 secs", 90),
        (units.parse_time, "1e3ms", 1),
        (units.parse_time, timedelta(days=1, milliseconds=5), 86400.005),
        (units.parse_size, '"8 megabytes"', 8 << 20),
        (units.parse_time, 1e-05, 1e-05),
        (units.parse_rate, "1 GB/s", 1e9),
        (units.parse_rate, "2 gigabytes per second", 2e9),
        (units.parse_rate, "'100 Mbits / sec'", 12.5e6),
        (units.parse_rate, "500MBps", 500e6),
        (units.parse_rate, "1 GiB/s", 2**30),
        (units.parse_rate, "10 Gbit/s", 1.25e9),
        (units.parse_rate, "8 Gib/s", 2**30),
        (units.parse_rate, "10Gbps", 1.25e9),
        (units.parse_percentage, "-20 %", -20),
        (units.parse_count, " 512", 512),
        (units.parse_switch, " Yes", True),
        (units.parse_switch, "OFF", False),
        (units.parse_switch, False, False),
    ],
)
@pytest.mark.filterwarnings("error")
def test_values_parse_as_people_mean_them(parse, typed, value):
    assert parse(typed) == value


def bandwidths(typed):
    """What each place that takes a rate makes of it."""
    return [
        lambda: units.parse_rate(typed),
        lambda: Config(eager_bandwidth=typed).eager_bandwidth,
        lambda: Config(rndv_bandwidth=typed).rndv_bandwidth,
        lambda: Faults().changed(bandwidth=typed).bandwidth,
    ]


BITS = ["8Gb/s", "8000 Mb / sec", "8 Gb", "'8 G b per second'", "8e6Kb/s", "8gbps", "8 GBIT/S"]
BYTES = ["1GB/s", "1e6 kB/s", "1GBps", "1 GB/S", "1 gbyte/s", "1g", "1e9 B/s"]


@pytest.mark.parametrize("typed", BITS + BYTES)
@pytest.mark.filterwarnings("error")
def test_a_small_b_in_a_rate_counts_bits_and_a_capital_bytes(typed):
    assert [read() for read in bandwidths(typed)] == [1e9] * 4


@pytest.mark.parametrize("typed", ["10gb/s", "10 gb", "10 gb per second", "10GBPS"])
def test_a_rate_that_could_be_bits_or_bytes_is_refused_with_both_choices(typed):
    for read in bandwidths(typed):
        with pytest.raises(ValueError, match="10Gbit/s for bits, or 10GB/s for bytes"):
            read()


@pytest.mark.parametrize(
    ("parse", "typed"),
    [
        (units.parse_size, "8 ms"),
        (units.parse_size, "-0.5"),
        (units.parse_size, "8,192"),
        (units.parse_size, True),
        (units.parse_size, ""),
        (units.parse_time, "8k"),
        (units.parse_time, "-1s"),
        (units.parse_time, "-1m30s"),
        (units.parse_time, "1h30"),
        (units.parse_time, "1,5s"),
        (units.parse_time, timedelta(seconds=-1)),
        (units.parse_time, float("nan")),
        (units.parse_time, float("inf")),
        (units.parse_time, "1e999"),
        (units.parse_count, 1.5),
        (units.parse_switch, "maybe"),
    ],
)
def test_nonsense_is_refused_with_a_reason(parse, typed):
    with pytest.raises(ValueError, match=r"expected|negative"):
        parse(typed)


@given(st.text("0123456789_.eE+- kMibs/%") | st.text())
def test_any_text_parses_or_raises_value_error(text):
    for parse in (units.parse_size, units.parse_time, units.parse_rate, units.parse_count):
        with contextlib.suppress(ValueError):
            parse(text)


@given(st.integers(0, 2**20), st.sampled_from([0, 10, 20, 30]))
def test_a_formatted_size_parses_back_exactly(count, shift):
    assert units.parse_size(units.format_size(count << shift)) == count << shift


@given(st.floats(1e-9, 1e12))
def test_formatted_times_and_rates_parse_back(value):
    assert units.parse_time(units.format_time(value)) == pytest.approx(value, rel=1e-5)
    assert units.parse_rate(units.format_rate(value)) == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("typed", [None, "inf", " Never ", float("inf")])
def test_every_spelling_of_no_time_limit_is_infinity(typed):
    assert units.seconds_of(typed, "timeout") == float("inf")


@pytest.mark.parametrize("typed", [-1, -0.5, float("nan"), "soon"])
def test_a_bad_time_limit_names_its_argument(typed):
    with pytest.raises(ValueError, match=r"^grace="):
        units.seconds_of(typed, "grace")
