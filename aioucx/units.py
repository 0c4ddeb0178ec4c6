"""Sizes, times, rates and switches, as people type them and as people read them.

Each parser takes a number or a string, ignores case and spaces, and raises a `ValueError` that
says what it expected.
"""

import re
from collections.abc import Mapping
from decimal import Decimal

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# Decimal arithmetic makes "10us" exactly 1e-05. The short exponent keeps every result finite.
_QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*(.*)")
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_SIZE_UNITS = dict.fromkeys(("", "b", "byte", "bytes"), 1) | {
    prefix + suffix: 1024**power
    for prefix, power in _POWERS.items()
    for suffix in ("", "b", "i", "ib")
}
_RATE_UNITS = {
    unit + per_second: scale
    for unit, scale in (
        _SIZE_UNITS
        | {prefix + b: 1000**power for prefix, power in _POWERS.items() for b in ("", "b")}
        | {prefix + "bit": 1000**power // 8 for prefix, power in _POWERS.items()}
    ).items()
    for per_second in ("", "/s", "ps")
}
_TIME_UNITS: dict[str, Decimal | int] = {
    "ns": Decimal("1e-9"),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s"), Decimal("1e-6")),
    "ms": Decimal("1e-3"),
    **dict.fromkeys(("", "s", "sec"), 1),
    **dict.fromkeys(("m", "min"), 60),
    "h": 3600,
}
_SWITCHES = {
    **dict.fromkeys(("y", "yes", "on", "true", "1"), True),
    **dict.fromkeys(("n", "no", "off", "false", "0"), False),
}


def fold(value: object) -> str:
    """The text of a value, without case or surrounding space."""
    return str(value).strip().casefold()


def _parse(value: object, units: Mapping[str, Decimal | int], expected: str) -> Decimal:
    match = _QUANTITY.fullmatch(fold(value))
    if match is None or match[2] not in units:
        raise ValueError(f"expected {expected}")
    return Decimal(match[1]) * units[match[2]]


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
    seconds = _parse(value, _TIME_UNITS, "a time, such as 50us, 10ms, 2.5s or 5m")
    if seconds < 0:
        raise ValueError("a time cannot be negative")
    return float(seconds)


def parse_rate(value: object) -> float:
    """Bytes a second. As on data sheets, GB/s is decimal, GiB/s is binary and Gbps counts bits."""
    text = str(value).replace("bps", "bit/s")
    return float(_parse(text, _RATE_UNITS, "a rate, such as 2 GB/s, 500 MiB/s or 10 Gbit/s"))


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
    if seconds == 0 or seconds >= 1:
        return f"{seconds:g} s"
    return f"{seconds * 1e3:g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:g} us"


def format_rate(rate: float) -> str:
    """The rate in the decimal unit that suits it."""
    return f"{rate / 1e9:g} GB/s" if rate >= 1e9 else f"{rate / 1e6:g} MB/s"
