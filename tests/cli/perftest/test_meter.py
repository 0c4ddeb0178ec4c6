import dataclasses

import pytest

from aioucx.cli.perftest.meter import Meter
from aioucx.cli.perftest.plan import Plan


def meter_at_zero(name):
    plan = Plan(name=name, size=1 << 20, outstanding=1, unexpected=False, validate=False)
    return Meter(plan, started=0)


def test_a_ping_pongs_latency_is_half_its_round_trip():
    meter = meter_at_zero("tag_lat")
    meter.stamps += [1, 2, 6]
    row = meter.final_row(ended=6)
    assert (row.latency_median_us, row.latency_overall_us) == (0.5e6, 1e6)
    assert (row.bandwidth_overall_mib_s, row.message_rate_overall) == (1, 1)


def test_an_average_covers_the_last_interval_and_overall_covers_the_run():
    meter = meter_at_zero("tag_bw")
    meter.stamps += [1, 2]
    meter.progress_row()
    meter.stamps += [5, 8]
    figures = dataclasses.astuple(meter.progress_row())
    assert figures == pytest.approx((1 << 20, 4, 2e6, 3e6, 2e6, 1 / 3, 1 / 2, 1 / 3, 1 / 2))
    assert meter.final_row(ended=10).latency_overall_us == 2.5e6
