import pytest

from bench.plan import RACES, WORKS, able_stacks
from bench.results import Results, Series, strongest_peer
from bench.targets import judge


def race(work, **medians):
    figure, (size,) = WORKS[work].figure, WORKS[work].sizes
    return [
        Series("loopback", work, stack, size, [{figure: median}])
        for stack, median in medians.items()
    ]


def test_the_strongest_peer_is_neither_aioucx_nor_a_limit():
    rates = race("rate", aioucx=9, baseline=8, ucx_perftest=7, picows=3, streams=2)
    times = race("round-trip", aioucx=1, udp=1, picows=3, streams=2)
    assert strongest_peer(rates).stack == "picows"
    assert strongest_peer(times).stack == "streams"
    assert strongest_peer(race("blocking-rate", aioucx=1, mpi4py=2)) is None


def test_every_race_has_the_baseline():
    assert [each for each in RACES if "baseline" not in able_stacks(*each)] == []


@pytest.mark.parametrize("build", ["plain", "compiled"])
def test_a_gain_counts_only_over_a_compiled_baseline(build):
    series = race("clients", aioucx=130, baseline=100, picows=65, streams=130)
    results = Results(series, builds={"aioucx": "compiled", "baseline": build})
    assert {verdict.measure: verdict.met for verdict in judge(results)} == {
        "ratio to streams": False,
        "ratio to picows": True,
        "ratio to baseline": True,
    } | ({"gain, if over 5b45fec": False} if build == "compiled" else {})
