"""Marks that run a test on each kind of `network`."""

import pytest

WAYS = ["straight", "faulty+tls", "faulty", "tls"]


def _each_way(quick):
    """All but the first `quick` ways are for the slow suite."""
    slow = [pytest.param(way, marks=pytest.mark.slow) for way in WAYS[quick:]]
    return pytest.mark.parametrize("network", [*WAYS[:quick], *slow], indirect=True)


each_way = _each_way(2)
each_way_slowly = _each_way(1)
