import bisect
import collections
import contextlib
import itertools
import random
import struct
import subprocess
import sys
import tracemalloc

import msgpack
import numpy as np
import pytest

from aioucx import DecodeError
from aioucx.objects import decode, encode, encoding, register, walk
from tests.twins import plain_twin


def message(value):
    return bytearray().join(encode(value))


def carried(value):
    return decode(message(value))


def envelope(reference, content=b"", version=1):
    document = msgpack.packb(msgpack.ExtType._make((-128, msgpack.packb(reference))))
    start = struct.pack("<BB6xQ", 0xC1, version, len(document)) + document
    return bytearray(start + bytes(-len(start) % 16) + content)


class HashableDict(dict):
    def __hash__(self):
        return 0


@pytest.mark.parametrize(
    "value",
    [None, {"a": (1, 2.5)}, np.float64(1.5), np.str_("a"), msgpack.ExtType(1, b"x"), bytes(70_000)],
    ids=lambda value: type(value).__name__,
)
def test_a_value_without_arrays_is_plain_msgpack(value):
    assert encode(value) == encode(value) == [msgpack.packb(value)]


@pytest.mark.parametrize(
    "key",
    [
        (),
        (0, 1),
        (0, ("a", (b"b", None))),
        collections.namedtuple("Point", "x y")(1, 2),
        (HashableDict(a=[1]), 2),
        msgpack.Timestamp(1, 2),
        (np.int8(1), np.datetime64("2026-01-01")),
    ],
    ids=repr,
)
def test_any_key_that_is_sent_arrives(key):
    [(arrived, value)] = carried([{key: [(1, 2)]}])[0].items()
    assert (arrived, value) == (key, [[1, 2]])


@pytest.mark.parametrize("leaf", [1, (), np.int8(1)], ids=repr)
@pytest.mark.parametrize("as_key", [False, True])
def test_the_deepest_value_that_is_accepted_arrives(leaf, as_key):
    def nested(depth):
        value = leaf
        for _ in range(depth):
            value = (value,)
        with contextlib.suppress(ValueError):
            return message({value: 1} if as_key else value)

    refused = bisect.bisect(range(2000), False, key=lambda depth: nested(depth) is None)
    assert 500 < refused < 2000
    deepest = nested(refused - 1)
    assert message(decode(deepest)) == deepest


DTYPES = [
    *("?", "i1", ">u2", "i8", "f2", ">f4", "f8", "g", "c16", "G"),
    *("S3", "U2", "V5", "M8[ns]", "m8[25s]"),
    [("a", "i1"), ("b", ">f8", (2, 3)), (("title", "c"), [("d", "U1")])],
    np.dtype([("a", "i1"), ("b", "f8")], align=True),
    {"names": ["a", "b"], "formats": ["i4", "i2"], "offsets": [4, 4], "itemsize": 12},
    [],
]
LAYOUTS = {
    "C": lambda array: array,
    "Fortran": np.asfortranarray,
    "strided": lambda array: array[::-2, 1::3],
    "broadcast": lambda array: np.broadcast_to(array[0], (3, 6)),
    "empty": lambda array: array[:0],
    "no dimensions": lambda array: array[1, 2, ...],
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_array_arrives_with_dtype_and_shape_writable_and_aligned(dtype):
    whole = np.zeros((4, 6), dtype)
    if whole.dtype.kind != "V":
        whole[...] = np.arange(24).reshape(4, 6).astype(dtype)
    for name in whole.dtype.names[:1] if whole.dtype.names else ():
        whole[name] = np.arange(24).reshape(4, 6)
    sent = {name: arrange(whole) for name, arrange in LAYOUTS.items()}
    for name, array in carried(sent).items():
        assert (array.dtype, array.shape) == (sent[name].dtype, sent[name].shape)
        assert array.flags.writeable and array.flags.aligned
        assert np.array_equal(array, sent[name])


@pytest.mark.parametrize(
    "scalar",
    [np.True_, np.uint64(2**64 - 1), np.float32(0.1), np.complex128(1j), np.timedelta64(3, "D")],
    ids=repr,
)
def test_a_scalar_keeps_its_type(scalar):
    assert (carried(scalar), type(carried(scalar))) == (scalar, type(scalar))


def test_other_values_mean_the_same_beside_an_array():
    others = [np.float64(1.5), msgpack.Timestamp(1), *(msgpack.ExtType(n, b"x") for n in (0, 127))]
    assert list(map(repr, carried([np.ones(1), *others])[1:])) == list(map(repr, carried(others)))


@pytest.mark.parametrize("order", "CF")
def test_a_large_contiguous_array_is_copied_on_neither_side(order):
    array = np.ones((300, 300), order=order)
    parts = encode({"a": array, "b": 1})
    assert np.shares_memory(np.frombuffer(parts[1], np.uint8), array)
    data = bytearray().join(parts)
    arrived = decode(data)["a"]
    assert np.shares_memory(np.frombuffer(data, np.uint8), arrived)
    with pytest.raises(BufferError):
        data.clear()


def test_an_array_is_aligned_though_its_message_is_not():
    data = bytearray(1) + message(np.arange(100.0))
    del data[0]
    assert decode(data).flags.aligned


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        (np.array([{}]), TypeError, "Python objects"),
        (np.zeros(1, [("a", "O")]), TypeError, "Python objects"),
        (np.ma.array([1], mask=[True]), TypeError, "MaskedArray"),
        ([np.ones(1), range(1)], TypeError, "range"),
        ([np.ones(1), 2**64], ValueError, "msgpack"),
    ],
)
def test_what_cannot_travel_is_refused(value, error, cause):
    with pytest.raises(error, match=cause):
        encode(value)
    assert encode(1) == [b"\x01"]


def test_version_1_of_the_envelope():
    data = bytes.fromhex(
        "c101000000000000 0c00000000000000 c7098093a143a33c69329102 00000000 01000200"
    )
    assert message(np.array([1, 2], "<i2")) == data == envelope(["C", "<i2", [2]], b"\1\0\2\0")
    assert decode(bytearray(data)).tolist() == [1, 2]


BAD_ENVELOPES = {
    "cut short": bytearray(b"\xc1\x01"),
    "version 2": envelope(["C", "<i2", [1]], bytes(2), version=2),
    "too few bytes": envelope(["C", "<i2", [2]], bytes(3)),
    "too many bytes": envelope(["C", "<i2", [2]], bytes(5)),
    "a shape that overflows": envelope(["C", "<i2", [2**63, 2]]),
    "a huge empty shape": envelope(["C", "<i2", [2**63, 0]]),
    "a negative length": envelope(["C", "<i2", [-1]], bytes(2)),
    "a fractional length": envelope(["C", "<i2", [1.0]], bytes(2)),
    "objects": envelope(["C", "|O", [1]], bytes(8)),
    "objects in a field": envelope(["C", [[["a", "|O8", 0, None]], 8, False], [1]], bytes(8)),
    "a field outside": envelope(["C", [[["a", "<i8", 2**31 - 4, None]], 8, False], [1]], bytes(8)),
    "a unit divided by zero": envelope(["C", "<M8[s/0]", [1]], bytes(8)),
    "an unknown size": envelope(["C", "<i3", [1]], bytes(3)),
    "an unknown layout": envelope(["X", "<i2", [1]], bytes(2)),
    "a scalar with a shape": envelope(["S", "<i2", [1]], bytes(2)),
    "no reference": envelope(None),
}


@pytest.mark.parametrize("name", BAD_ENVELOPES)
def test_a_bad_envelope_is_a_decode_error(name):
    with pytest.raises(DecodeError):
        decode(BAD_ENVELOPES[name])


@pytest.mark.parametrize(
    "data",
    [b"", b"\x92\x01", b"\x01\x02", b"\xa1\xff", b"\xdd\xff\xff\xff\xff", b"\x91" * 9999 + b"\1"],
    ids=lambda data: data[:6].hex(),
)
def test_bad_msgpack_is_a_decode_error(data):
    with pytest.raises(DecodeError, match=r"^not a msgpack value"):
        decode(bytearray(data))


def nested_claims(size):
    """Lists within lists, each of which claims half as many items as there are bytes."""
    return ((b"\xdd" + (size // 2).to_bytes(4)) * min(1000, size // 5)).ljust(size, b"\0")


def in_envelope(document):
    return struct.pack("<BB6xQ", 0xC1, 1, len(document)) + document


@pytest.mark.parametrize("size", [100, 5000, 400_000])
@pytest.mark.parametrize(
    "place",
    [
        lambda claims: claims,
        lambda claims: b"\x82\x91\x01\x01\x02" + claims,
        in_envelope,
        lambda claims: in_envelope(msgpack.packb(msgpack.ExtType._make((-128, claims)))),
    ],
    ids=["plain", "behind a tuple as a key", "in an envelope", "in an array's reference"],
)
def test_memory_follows_the_bytes_that_came_and_not_the_lengths_that_they_claim(size, place):
    data = bytearray(place(nested_claims(size)))
    carried(np.ones(1))  # so that no import is counted
    tracemalloc.start()
    try:
        with pytest.raises(DecodeError):
            decode(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**20 + 10 * size


@pytest.mark.parametrize("beside", [None, np.int8(1)], ids=["plain", "in an envelope"])
def test_long_lists_arrive(beside):
    value = [beside, {(1, 2): [list(range(5000))] * 3}]
    assert carried(value) == value


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (memoryview(b"abcdef")[::2], "contiguous"),
        (np.ones((2, 3), order="F").data, "contiguous"),
        (np.array([None]).data, "Python objects"),
        (np.ones(2, "i4,i4")[["f0"]].data, "outside its fields"),
    ],
)
def test_a_memoryview_that_is_not_plain_bytes_is_a_type_error(view, cause):
    for value in view, {"a": [1.5, (view,)]}, [np.ones(1), collections.OrderedDict(a=view)]:
        with pytest.raises(TypeError, match=cause):
            encode(value)
    assert carried([np.arange(3, dtype="u1").data]) == [b"\0\1\2"]


class Box:
    def __init__(self, item):
        self.item = item


class Lazy(dict):
    """It holds no view until it is asked."""

    def items(self):
        return [(key, memoryview(array)) for key, array in super().items()]


@pytest.mark.parametrize("twin", [walk, plain_twin(walk)], ids=["in use", "plain"])
def test_a_memoryview_with_gaps_is_found_wherever_it_is(monkeypatch, twin):
    monkeypatch.setattr(encoding, "walk", twin.walk)
    register(Box, encode=lambda box: box.item, decode=Box)
    wrappers = [
        lambda item: [1.5, item, b"x"],
        lambda item: (np.ones(1), item),
        lambda item: {"a": item, "b": [[[1]]]},
        lambda item: HashableDict(a=item),
        lambda item: {HashableDict(a=item): 1},
        lambda item: collections.OrderedDict(a=item),
        lambda item: collections.namedtuple("One", "a")(item),
        Box,
    ]
    whole = np.ones(2, "i4,i4")
    for outer, inner in itertools.product(wrappers, repeat=2):
        assert whole.tobytes() in message(outer(inner(whole.data)))
        for unfit in whole[["f0"]].data, Lazy(a=whole[["f0"]]):
            with pytest.raises(TypeError, match="outside its fields"):
                encode(outer(inner(unfit)))


def test_a_damaged_envelope_gives_a_value_or_a_decode_error():
    rng = random.Random(1)
    whole = message({(1, 2): [np.zeros(2, dtype) for dtype in DTYPES[-6:]], 3: np.int8(1)})
    refused = 0
    for _ in range(2000):
        data = whole.copy()
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            decode(data)
        except DecodeError:
            refused += 1
    assert refused > 500


def test_numpy_is_needed_only_for_arrays():
    program = f"""
import sys
from aioucx import DecodeError
from aioucx.objects import decode, encode
assert decode(bytearray(*encode({{(1,): 2}}))) == {{(1,): 2}}
try:
    encode(object())
except TypeError:
    assert "numpy" not in sys.modules
sys.modules["numpy"] = None
try:
    decode({message(np.ones(1))!r})
except DecodeError as error:
    print(error)
"""
    assert "without NumPy" in subprocess.check_output([sys.executable, "-c", program], text=True)
