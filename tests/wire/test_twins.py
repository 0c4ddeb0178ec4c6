"""Compiled headers and trains give what the plain ones give."""

import random
import struct
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from aioucx.wire import codec, trains
from aioucx.wire.datagrams import DATA, HEADER, HEADER_SIZE, MAX_SIZE
from tests.twins import compiled_only, plain_twin

pytestmark = compiled_only
repeatable = settings(derandomize=True, database=None, deadline=None)
plain_codec, plain_trains = plain_twin(codec), plain_twin(trains)
NOISE = random.Random(0).randbytes(MAX_SIZE)
any_buffer = st.sampled_from([bytes, bytearray, memoryview])


def fields(*bits):
    return st.tuples(*(st.integers(0, 2**each - 1) for each in bits))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except struct.error:
        return struct.error


@repeatable
@given(fields(8, 16, 8, 32, 64, 32, 32, 32), fields(32, 32, 64))
def test_headers_are_written_alike(header, frame):
    assert codec.pack_header(*header) == plain_codec.pack_header(*header)
    assert codec.pack_frame(*frame) == plain_codec.pack_frame(*frame)


@repeatable
@given(
    st.lists(st.tuples(st.sampled_from([1, 1, 1, 2, 0x101]), fields(64), st.binary(max_size=9))),
    st.integers(0, 200),
)
def test_a_run_of_messages_is_read_alike(frames, end):
    data = bytearray().join(codec.pack_frame(c, len(body), *tag) + body for c, tag, body in frames)
    for arguments in (data, 0, end, 7), (data, 1, end, -1), (data[: end // 2], 0, end, 0):
        expected = outcome(plain_codec.unpack_messages, *arguments)
        assert outcome(codec.unpack_messages, *arguments) == expected


@pytest.mark.parametrize("frame", [(2**32, 0, 0), (0, -1, 0), (0, 0, 2**64)])
def test_a_field_out_of_range_is_refused_and_not_cut(frame):
    with pytest.raises(OverflowError):
        codec.pack_frame(*frame)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("name", ["unpack_header", "unpack_frame"])
def test_headers_are_read_alike_and_never_past_the_end(name, kind):
    for size in range(40):
        for at in *range(45), 2**62:
            arguments = kind(NOISE[:size]), at
            expected = outcome(getattr(plain_codec, name), *arguments)
            assert outcome(getattr(codec, name), *arguments) == expected


@repeatable
@given(
    st.integers(1200, 33_000),
    st.integers(1, 60_000),
    st.lists(st.integers(0, 60_000), max_size=8),
    any_buffer,
)
@example(1200, 2 * 1172, [1172, 1172], bytes)
def test_trains_are_written_alike(stride, size, cuts, kind):
    edges = [0, *sorted(min(cut, size) for cut in cuts), size]
    parts = [kind(NOISE[start:stop]) for start, stop in pairwise(edges)]
    arguments = NOISE[-HEADER_SIZE:], stride, parts, 0x11
    assert trains.TrainWriter().write(*arguments) == plain_trains.TrainWriter().write(*arguments)
    assert trains.longest(stride) == plain_trains.longest(stride)


def test_trains_are_read_alike_whatever_is_wrong_with_them():
    compiled, plain = trains.TrainReader(), plain_trains.TrainReader()
    rng, accepted = random.Random(1), 0
    for _ in range(3000):
        stride, first = rng.choice([1200, 1472, 9000]), rng.choice([0, 0, 7, 250])
        header = HEADER.pack(0, stride, DATA, 1, 2, 3, 4, 5)
        train = trains.TrainWriter().write(header, stride, [NOISE[: rng.randint(1, 20_000)]], DATA)
        starts, size = range(0, len(train), stride), len(train)
        train[::stride] = bytes((first + index) % 256 for index in range(len(starts)))
        match rng.randrange(4):
            case 0:
                train[rng.choice(starts) + rng.randrange(HEADER_SIZE)] ^= 1 << rng.randrange(8)
            case 1:
                size = rng.choice([0, size - 1, size + 1, starts[-1] + rng.randrange(30), 2**40])
            case 2:
                stride = rng.choice([0, 1, HEADER_SIZE, stride - 1, stride + 1, size, 65_535])
        expected = plain.read(train, size, stride)
        assert compiled.read(train, size, stride) == expected
        accepted += expected is not None
    assert 500 < accepted < 1500
