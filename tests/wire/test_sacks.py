from functools import reduce
from operator import or_
from random import Random

import pytest

from aioucx.wire import sacks
from aioucx.wire.datagrams import MalformedError


@pytest.mark.parametrize("psns", [2, 4096, 4097, 10_000, sacks.MAX_OUTSTANDING])
def test_a_bitmap_of_any_length_travels_in_small_slices(psns):
    arrived = (Random(psns).getrandbits(psns) | 1 << psns - 1) & ~1
    bodies = sacks.pack(arrived)
    assert len(bodies) == -(-psns // 4096)
    assert max(map(len, bodies)) <= 513
    assert reduce(or_, (sacks.unpack(body, psns) for body in bodies)) == arrived


@pytest.mark.parametrize(
    "body", [b"\x01", b"\x01\x02", b"\xff\x02", b"\x03\x02", bytes(512) + b"\2"]
)
def test_a_slice_beyond_what_is_outstanding_is_malformed(body):
    with pytest.raises(MalformedError):
        sacks.unpack(body, 4097)
