"""A peer's handshake cannot make us allocate more than it has sent."""

import tracemalloc

import pytest

from aioucx.wire.datagrams import MalformedError
from aioucx.wire.frames import BrokenStreamError
from aioucx.wire.greeting import Greeting
from aioucx.wire.handshake import Parameters

NESTED_ARRAYS = b"\xdc\x3a\x98" * 5000  # each claims 15,000 items


@pytest.mark.parametrize(
    ("kind", "error"), [(Parameters, MalformedError), (Greeting, BrokenStreamError)]
)
def test_arrays_that_only_claim_to_be_long_take_no_memory(kind, error):
    tracemalloc.start()
    try:
        with pytest.raises(error):
            kind.unpack(NESTED_ARRAYS)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1024 * 1024
