"""Checks of the arguments that both services take."""

import aioucx
from aioucx import units

_MAX_COUNT = 10**9


def positive(value: int | str, name: str) -> int:
    try:
        if not 1 <= (count := units.parse_count(value)) <= _MAX_COUNT:
            raise ValueError(f"expected a number from 1 to {_MAX_COUNT}")
    except ValueError as error:
        raise aioucx.ConfigError(f"{name}={value!r}: {error}") from None
    return count
