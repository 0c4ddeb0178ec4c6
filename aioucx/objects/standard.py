"""The types of the standard library that travel with no registration."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from aioucx.objects.plain import dict_with_any_keys

_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Codec:
    """How the values of one class travel: as a name, and a *state* made of other values."""

    cls: type
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _date_state(day: date) -> list[Any]:
    return [day.year, day.month, day.day]


def _time_state(moment: time | datetime) -> list[Any]:
    clock = [moment.hour, moment.minute, moment.second, moment.microsecond]
    return [*clock, moment.fold, _zone_state(moment)]


def _time(state: list[Any]) -> time:
    hour, minute, second, microsecond, fold, zone = state
    return time(hour, minute, second, microsecond, _zone(zone), fold=fold)


def _datetime(state: list[Any]) -> datetime:
    return datetime.combine(date(*state[:3]), _time(state[3:]))


def _zone_state(moment: time | datetime) -> Any:
    """A `ZoneInfo` is its key. Any other zone is its offset at this moment, and its name."""
    if isinstance(moment.tzinfo, ZoneInfo) and moment.tzinfo.key:
        return moment.tzinfo.key
    if (offset := moment.utcoffset()) is None:
        return None
    named = moment.tzname() != timezone(offset).tzname(None)
    return [offset // _MICROSECOND, moment.tzname() if named else None]


def _zone(state: Any) -> tzinfo | None:
    if state is None:
        return None
    if isinstance(state, str):
        return ZoneInfo(state)
    microseconds, name = state
    offset = timedelta(microseconds=microseconds)
    return timezone(offset) if name is None else timezone(offset, name)


def _members(state: list[Any]) -> dict[Any, None]:
    """A set's members are read as a dict's keys are."""
    return dict_with_any_keys([(member, None) for member in state])


TUPLE = Codec(tuple, "tuple", list, tuple)
"""Used only within a registered value. Elsewhere a tuple is a list, as msgpack has it."""

CODECS = (
    Codec(date, "date", _date_state, lambda state: date(*state)),
    Codec(time, "time", _time_state, _time),
    Codec(datetime, "datetime", lambda at: _date_state(at) + _time_state(at), _datetime),
    Codec(
        timedelta,
        "timedelta",
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda state: timedelta(*state),
    ),
    Codec(Decimal, "Decimal", str, Decimal),
    Codec(UUID, "UUID", lambda uuid: uuid.bytes, lambda state: UUID(bytes=state)),
    Codec(complex, "complex", lambda z: [z.real, z.imag], lambda state: complex(*state)),
    Codec(set, "set", list, lambda state: set(_members(state))),
    Codec(frozenset, "frozenset", list, lambda state: frozenset(_members(state))),
)
BY_CLASS = {codec.cls: codec for codec in CODECS}
BY_NAME = {codec.name: codec for codec in (*CODECS, TUPLE)}
