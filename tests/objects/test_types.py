"""The standard library's types, and registered ones."""

import collections
import enum
import struct
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aioucx import DecodeError
from aioucx.objects import decode, encode, register, registry

repeatable = settings(derandomize=True, database=None, deadline=None)


@dataclass(frozen=True, slots=True)
class Box:
    content: object
    label: str = "none"


class Point(NamedTuple):
    x: object
    y: object


class Colour(enum.Enum):
    RED = object()
    BLUE = object()


class Level(enum.IntEnum):
    HIGH = 3


class Word(str, enum.Enum):  # noqa: UP042, since its `str` is not its value
    YES = "y"


class Rights(enum.IntFlag):
    READ = 1
    WRITE = 2


def carried(value):
    return decode(bytearray().join(encode(value)))


def assert_arrives(value):
    arrived = carried(value)
    assert (type(arrived), arrived) == (type(value), value)


ZONES = st.none() | st.just(UTC) | st.just(timezone(timedelta(hours=-3.5), "NST")) | st.timezones()
STANDARD = (
    st.dates()
    | st.times(timezones=ZONES)
    | st.datetimes(timezones=ZONES)
    | st.timedeltas()
    | st.decimals()
    | st.uuids()
    | st.complex_numbers()
)
KEYS = st.recursive(
    st.integers(-(2**63), 2**64 - 1)
    | st.text(max_size=3)
    | st.dates()
    | st.sampled_from([*Colour, *Level, *Word, Rights(0), Rights(3)]),
    lambda inner: (
        st.builds(Box, inner | st.tuples(inner, inner))
        | st.builds(Point, inner, inner)
        | st.frozensets(inner | st.tuples(inner), max_size=3)
    ),
    max_leaves=5,
)
VALUES = st.recursive(
    KEYS | st.sets(KEYS, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(KEYS | st.tuples(KEYS), inner, max_size=3)
        | st.builds(Box, st.tuples(inner))
    ),
    max_leaves=5,
)


@settings(repeatable, max_examples=300)
@given(STANDARD)
def test_a_standard_value_arrives_as_it_was(value):
    assert repr(carried(value)) == repr(value)


def test_any_mix_of_registered_and_standard_types_arrives():
    for cls in Box, Point, Colour, Level, Word, Rights:
        register(cls)

    @repeatable
    @given(VALUES)
    def check(value):
        assert_arrives(value)

    check()
    value = [Level.HIGH, {Word.YES: Point(Rights(3), Point((1,), 2))}]
    assert repr(carried(value)) == repr(value)


def test_the_second_of_two_equal_clock_times_stays_the_second():
    moment = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert carried(moment).timestamp() == moment.timestamp()


def test_a_zone_of_another_library_arrives_as_its_offset():
    class Zone(tzinfo):
        def utcoffset(self, _):
            return timedelta(hours=2)

        def tzname(self, _):
            return "East"

    assert carried(datetime(2026, 1, 1, tzinfo=Zone())).strftime("%H %z %Z") == "00 +0200 East"


def test_unregistered_subclasses_encode_as_msgpack_has_them_whatever_else_is_registered():
    class Text(str):
        def __str__(self):
            return "another"

    reordered = collections.OrderedDict(a=1, b=(2,))
    reordered.move_to_end("a")
    subclasses = [type("Sub", (base,), {})([1]) for base in (list, tuple, bytes, bytearray)]
    others = [Level.HIGH, Word.YES, Text("a"), np.float64(1.5), np.str_("b"), np.bytes_(b"c")]
    value = [Point(1, (2,)), reordered, subclasses, others, msgpack.ExtType(5, b"x"), True]
    assert encode(value) == [msgpack.packb(value)]
    register(Rights)
    assert encode(value) == [msgpack.packb(value)]
    with pytest.raises(ValueError, match="msgpack"):
        encode(2**64)


def test_arrays_in_a_registered_value_are_not_copied():
    register(Box)
    first, second = np.arange(5000.0), np.arange(3)
    parts = encode([Box(first), second, {date.min}, msgpack.ExtType(127, b"x")])
    assert np.shares_memory(np.frombuffer(parts[1], np.uint8), first)
    box, array, *rest = decode(bytearray().join(parts))
    assert np.array_equal(box.content, first) and np.array_equal(array, second)
    assert rest == [{date.min}, msgpack.ExtType(127, b"x")]


def test_any_class_travels_by_its_own_functions():
    register(Fraction, encode=Fraction.as_integer_ratio, decode=lambda pair: Fraction(*pair))
    masked = np.ma.MaskedArray
    register(masked, encode=lambda a: [a.data, a.mask], decode=lambda state: masked(*state))
    assert_arrives({Fraction(1, 3): Fraction(2)})
    assert carried(masked([1, 2], [False, True])).tolist() == [1, None]


def test_a_dataclass_is_checked_by_its_constructor_and_keeps_the_fields_that_were_sent():
    @register(name="Price")
    @dataclass(kw_only=True)
    class Price:
        cents: int
        uses: int = field(init=False, default=0)

        def __post_init__(self):
            if self.cents < 0:
                raise ValueError("a negative price")
            self.cents *= 100

    price = Price(cents=2)
    price.uses = 5
    assert_arrives(price)
    price.cents = -1
    with pytest.raises(DecodeError, match=r"not a valid Price.*a negative price"):
        carried(price)


def test_a_receiver_builds_its_own_class_of_that_name_or_says_how_to_register_one():
    @dataclass
    class Older:
        content: object

    def restart():
        registry.by_class.clear()
        registry.by_name.clear()

    register(Older, name="Box")
    [older] = encode(Older(1))
    restart()
    with pytest.raises(DecodeError, match=r"'Box'.*objects\.register"):
        decode(older)
    register(Box)
    assert decode(older) == Box(1, "none")
    [newer] = encode(Box(1, "new"))
    restart()
    register(Older, name="Box")
    with pytest.raises(DecodeError, match="label"):
        decode(newer)


def test_an_unregistered_type_or_subclass_is_a_type_error_that_says_how_to_register_it():
    register(Box)
    for value in Colour.RED, type("Crate", (Box,), {})(1), type("Day", (date,), {})(1, 1, 1):
        with pytest.raises(TypeError, match=rf"objects\.register\({type(value).__name__}\)"):
            encode([value])


def test_a_registered_value_that_holds_itself_or_an_unfit_view_is_refused():
    register(Box)
    for wrap in Box, lambda items: items:
        box = Box(items := [])
        items.append(wrap(items))
        with pytest.raises(ValueError):
            encode(box)
    with pytest.raises(TypeError, match="outside its fields"):
        encode(Box(np.ones(2, "i4,i4")[["f0"]].data))


@dataclass
class NeedsMore:
    secret: InitVar[str]


@pytest.mark.parametrize(
    ("cls", "options", "error", "cause"),
    [
        (Point, {"name": "Box"}, ValueError, "'Box' is taken"),
        (Box, {"name": "Other"}, ValueError, "already registered"),
        (date, {"encode": str, "decode": str}, ValueError, "built in"),
        (Fraction, {}, TypeError, "give encode= and decode="),
        (NeedsMore, {}, TypeError, "secret"),
        (Fraction, {"encode": str}, TypeError, "both"),
        (Box(1), {}, TypeError, "takes a class"),
        (Point, {"name": 7}, TypeError, "name"),
    ],
)
def test_a_registration_that_cannot_work_is_refused(cls, options, error, cause):
    register(Box)
    with pytest.raises(error, match=cause):
        register(cls, **options)
    assert list(registry.by_class) == [Box]


def name(text, code=-127):
    return msgpack.ExtType._make((code, text.encode()))


def in_envelope(value):
    document = msgpack.packb(value)
    return struct.pack("<BB6xQ", 0xC1, 1, len(document)) + document


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (date(2026, 1, 2), {name("date"): [2026, 1, 2]}),
        (time(1, 2, 3, 4, UTC), {name("time"): [1, 2, 3, 4, 0, [0, None]]}),
        (
            datetime(2026, 1, 2, 3, tzinfo=ZoneInfo("Asia/Tokyo")),
            {name("datetime"): [2026, 1, 2, 3, 0, 0, 0, 0, "Asia/Tokyo"]},
        ),
        (timedelta(-1, 2, 3), {name("timedelta"): [-1, 2, 3]}),
        (Decimal("1.50"), {name("Decimal"): "1.50"}),
        (UUID(int=0), {name("UUID"): bytes(16)}),
        (1 + 2j, {name("complex"): [1.0, 2.0]}),
        ({frozenset([1])}, {name("set"): [{name("frozenset"): [1]}]}),
        (Box((1,)), {name("Box", -126): {"content": {name("tuple"): [1]}, "label": "none"}}),
        (Colour.RED, {name("Colour", -126): "RED"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_stored_form_of_each_type(value, stored):
    register(Box)
    register(Colour)
    assert encode(value) == [in_envelope(stored)]
    assert decode(in_envelope(stored)) == value


@pytest.mark.parametrize(
    "stored",
    [
        name("date"),
        {name("date"): [2026, 1, 2], 1: 2},
        {name("date"): [2026, 13, 1]},
        {name("Decimal"): "one"},
        {name("time"): [0, 0, 0, 0, 0, "No/Where"]},
        {name("Box"): {"content": 1}},
        {name("set", -126): []},
        {name("set"): [{name("set"): []}]},
    ],
    ids=str,
)
def test_a_malformed_typed_value_is_a_decode_error(stored):
    register(Box)
    with pytest.raises(DecodeError, match=r"^not a"):
        decode(in_envelope(stored))
