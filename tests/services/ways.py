"""Marks that run a test on each kind of `network`."""

import pytest

HARD_WAYS = ["faulty"]

each_way = pytest.mark.parametrize("network", ["straight", *HARD_WAYS], indirect=True)
each_way_slowly = pytest.mark.parametrize(
    "network",
    ["straight", *(pytest.param(way, marks=pytest.mark.slow) for way in HARD_WAYS)],
    indirect=True,
)
