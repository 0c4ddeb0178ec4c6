"""Sizes, times, rates and switches, as people type them and as people read them.

Each parser takes a number or a string, ignores spaces and quotes, and raises a `ValueError` that
says what it expected. Case matters only in a rate, where it tells bits from bytes.
"""

import math
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# Decimal arithmetic makes "10us" exactly 1e-05. The short exponent keeps every result finite.
_QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*(.*)")
_QUOTED = re.compile(r"""(["']).*\1|[\u2018\u201c].*[\u2019\u201d]""")
_NEXT_TERM = re.compile(r"(?<=[a-z])(?<!\de)\s*(?=\d)")  # in 1h30m, but not in 1e3
_ONE_LETTER_UNIT = re.compile(r"([^b]*?)([a-z]*)(b)(ps|/.*|per.*|)", re.IGNORECASE)  # as in Gb/s
_DECIMAL_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4, "kilo": 1, "mega": 2, "giga": 3, "tera": 4}
_BINARY_POWERS = {"ki": 1, "mi": 2, "gi": 3, "ti": 4, "kibi": 1, "mebi": 2, "gibi": 3, "tebi": 4}
_BYTES = ("", "b", "byte", "bytes")
_SIZE_UNITS = {
    prefix + suffix: 1024**power
    for prefix, power in ({"": 0} | _DECIMAL_POWERS | _BINARY_POWERS).items()
    for suffix in _BYTES
}
_RATE_UNITS = {
    prefix + suffix + per_second: Decimal(base**power) / per_byte
    for base, powers in ((1000, {"": 0} | _DECIMAL_POWERS), (1024, _BINARY_POWERS))
    for prefix, power in powers.items()
    for suffix, per_byte in (dict.fromkeys(_BYTES, 1) | {"bit": 8, "bits": 8}).items()
    for per_second in ("", "ps", "/s", "/sec", "/second", "persecond")
}
_TIME_UNITS = {
    name: Decimal(seconds)
    for seconds, symbols, words in (
        ("1e-9", ["ns"], ["nsec", "nanosecond"]),
        ("1e-6", ["us", "\N{GREEK SMALL LETTER MU}s"], ["usec", "microsecond"]),
        ("1e-3", ["ms"], ["msec", "millisecond"]),
        ("1", ["", "s"], ["sec", "second"]),
        ("60", ["m"], ["min", "minute"]),
        ("3600", ["h"], ["hr", "hour"]),
        ("86400", ["d"], ["day"]),
    )
    for name in (*symbols, *words, *(word + "s" for word in words))
}
_ENDLESS = ("inf", "infinite", "infinity", "never", "\N{INFINITY}")
_SWITCHES = {
    **dict.fromkeys(("y", "yes", "on", "true", "1"), True),
    **dict.fromkeys(("n", "no", "off", "false", "0"), False),
}


def unquote(value: object) -> str:
    """The text of a value, without surrounding space or the quotes that `--env-file` leaves on."""
    text = str(value).strip()
    return text[1:-1].strip() if _QUOTED.fullmatch(text) else text


def parse_path(value: object) -> str | None:
    """An absolute path, which child processes can use too. An empty one is `None`."""
    if not isinstance(value, str | bytes | os.PathLike) or "\0" in os.fsdecode(value):
        raise ValueError("expected a path")
    path = unquote(os.fsdecode(value))
    return os.path.abspath(os.path.expanduser(path)) if path else None


def parse_directory(value: object) -> str | None:
    """As `parse_path`, for a setting that a directory turns on. `0` or `off` is then no name."""
    switch = _SWITCHES.get(fold(value)) if isinstance(value, str | bool) else None
    if switch:
        raise ValueError("expected a directory, such as /tmp/traces, and not a switch")
    return parse_path(value) if switch is None else None


def fold(value: object) -> str:
    """As `unquote`, and without case."""
    return unquote(value).casefold()


def _parse(value: object, units: Mapping[str, Decimal | int], expected: str) -> Decimal:
    match = _QUANTITY.fullmatch(fold(value))
    if match is None or (unit := "".join(match[2].split())) not in units:
        comma = re.search(r"\d,\d", str(value))  # 1,024 is a thousand to some, and one to others
        raise ValueError(f"expected {expected}{', with no comma in the number' if comma else ''}")
    return Decimal(match[1]) * units[unit]


def parse_number(value: object) -> float:
    """A plain number."""
    return float(_parse(value, {"": 1}, "a number"))


def parse_percentage(value: object) -> float:
    """A number, with or without a percent sign."""
    return float(_parse(value, {"": 1, "%": 1}, "a percentage, such as 20 or 20%"))


def parse_count(value: object) -> int:
    """A whole number."""
    count = _parse(value, {"": 1}, "a whole number")
    if count != int(count):
        raise ValueError("expected a whole number")
    return int(count)


def parse_size(value: object) -> int:
    """Bytes, rounded down. As in UCX, K, M, G and T are always powers of 1,024."""
    size = _parse(value, _SIZE_UNITS, "a size, such as 8192, 8k or 1.5 MiB")
    if size < 0:
        raise ValueError("a size cannot be negative")
    return int(size)


def parse_time(value: object) -> float:
    """Seconds. As in UCX, a bare number is in seconds and `m` means minutes."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    terms = _NEXT_TERM.split(fold(value))
    times = [_parse(term, _TIME_UNITS, "a time, such as 50us, 10ms, 2.5s or 5m") for term in terms]
    if len(terms) > 1 and not terms[-1][-1].isalpha():  # 1h30 means minutes, and 1m30 seconds
        raise ValueError("expected a unit after each number, as in 1m30s")
    if min(times) < 0:
        raise ValueError("a time cannot be negative")
    return float(sum(times))


def parse_timeout(value: object) -> float:
    """As `parse_time`, or `math.inf` for no limit."""
    if fold(value) in _ENDLESS:
        return math.inf
    try:
        return parse_time(value)
    except ValueError as error:
        raise ValueError(f"{error}; inf means no limit") from None


def seconds_of(value: Any, name: str) -> float:
    """A call's time limit, in which `None` is no limit. An error names the argument."""
    if type(value) in (float, int) and 0 <= value < 2**63:  # the usual case, so be quick
        return float(value)
    try:
        return math.inf if value is None else parse_timeout(value)
    except ValueError as error:
        raise ValueError(f"{name}={value!r}: {error}") from None


def parse_rate(value: object) -> float:
    """Bytes a second. As on data sheets, GB/s is decimal, GiB/s is binary, and Gb/s counts bits.

    A spelling whose case tells nothing, such as `gb/s` or `GBPS`, is refused.
    """
    rate = _parse(value, _RATE_UNITS, "a rate, such as 2 GB/s, 500 MiB/s or 10 Gbit/s")
    match = _ONE_LETTER_UNIT.fullmatch("".join(unquote(value).split()))
    if match is None:
        return float(rate)
    number, prefix, letter, per_second = match.groups()
    if letter == "B" and per_second != "PS":
        return float(rate)
    if letter == "b" and (per_second.lower() == "ps" or prefix != prefix.lower()):
        return float(rate / 8)
    start = number + prefix.capitalize()
    raise ValueError(
        f"that could be bits or bytes: write {start}bit/s for bits, or {start}B/s for bytes"
    )


def parse_switch(value: object) -> bool:
    """On or off."""
    if fold(value) not in _SWITCHES:
        raise ValueError("expected yes or no (or y/n, on/off, true/false, 1/0)")
    return _SWITCHES[fold(value)]


def format_size(size: int) -> str:
    """The size in the largest unit that divides it, so that it parses back exactly."""
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size and size % scale == 0:
            return f"{size // scale} {unit}"
    return f"{size} B"


def format_time(seconds: float) -> str:
    """The time in the unit that suits it."""
    if seconds == math.inf:
        return "inf"
    if seconds == 0 or seconds >= 1:
        return f"{seconds:g} s"
    return f"{seconds * 1e3:g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:g} us"


def format_rate(rate: float) -> str:
    """The rate in the decimal unit that suits it."""
    return f"{rate / 1e9:g} GB/s" if rate >= 1e9 else f"{rate / 1e6:g} MB/s"


def about_size(size: float) -> str:
    """The size to three digits or so, for people."""
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{_rounded(size / scale):g} {unit}"
    return f"{size:.0f} B"


def about_time(seconds: float) -> str:
    """The time to three digits or so, for people."""
    return format_time(_rounded(seconds))


def _rounded(number: float) -> float:
    return round(number) if number >= 100 else float(f"{number:.3g}")
