from random import Random

import pytest

from aioucx.errors import ConfigError
from aioucx.testing.faults import Faults, Link


def link(seed=0, **faults):
    return Link(Faults().changed(**faults), Random(seed))


def test_a_link_without_faults_delivers_once_after_its_delay():
    assert link().transmit(65507, 3.0) == [3.0]
    assert link(delay="250ms").transmit(0, 3.0) == [3.25]


def test_random_faults_come_at_their_rates_and_are_counted():
    path = link(loss=0.1, duplicate=0.2, reorder=0.3, reorder_delay=0.5)
    fates = [path.transmit(100, 0.0) for _ in range(20_000)]
    late = [arrival for fate in fates for arrival in fate if arrival > 0]
    assert path.counts["lost"] == fates.count([]) == pytest.approx(2_000, rel=0.1)
    twice = sum(len(fate) == 2 for fate in fates)
    assert path.counts["duplicated"] == twice == pytest.approx(3_600, rel=0.1)
    assert path.counts["reordered"] == len(late) == pytest.approx(6_480, rel=0.1)
    assert 0.49 < max(late) <= 0.5


def test_the_seed_decides_the_faults():
    def fates(seed):
        path = link(seed, loss=0.3, duplicate=0.3, reorder=0.3)
        return [path.transmit(1, now) for now in range(100)]

    assert fates(1) == fates(1) != fates(2)


def test_only_datagrams_above_the_size_limit_are_dropped():
    path = link(max_size=1472)
    assert [path.transmit(size, 0) for size in (1472, 1473)] == [[0], []]
    assert path.counts == {"oversized": 1}


def test_a_bottleneck_spaces_datagrams_and_drops_the_tail_until_it_drains():
    path = link(bandwidth=1000, queue=3000)
    assert [path.transmit(1000, 0) for _ in range(5)] == [[1], [2], [3], [], []]
    assert path.transmit(1000, 1) == [4]
    assert path.counts == {"overflowed": 2}


def test_an_idle_bottleneck_takes_a_datagram_larger_than_its_queue():
    assert link(bandwidth=1000, queue=10).transmit(2000, 5) == [7]


def test_settings_may_be_typed_with_units():
    assert Faults().changed(loss=" 5 % ", delay="10 MS", bandwidth="100 Mbit/s", queue="8k") == (
        Faults(loss=0.05, delay=0.01, bandwidth=12.5e6, queue=8192)
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("loss", 5), ("reorder", "nan"), ("delay", -1), ("bandwidth", 0), ("queue", "x"), ("los", 0)],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ConfigError, match=name):
        Faults().changed(**{name: value})
