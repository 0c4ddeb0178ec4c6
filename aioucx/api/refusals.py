"""Why a listener refuses a client: its backlog is full, or its screen says so."""

from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeVar

from aioucx.engine import Connection, Refusal, RefusalCode

Screen = Callable[[tuple[str, int]], str | None]

SCREEN_FAILED = Refusal(RefusalCode.SCREENED, "its listener's screen failed")


class _AnyEndpoint(Protocol):
    _connection: Connection


_Endpoint = TypeVar("_Endpoint", bound=_AnyEndpoint)


def by_backlog(backlog: deque[_Endpoint], limit: int) -> Refusal | None:
    """A full one first loses the endpoints that have nothing left to offer."""
    if len(backlog) >= limit:
        for endpoint in list(backlog):
            if endpoint._connection.ended and not endpoint._connection.has_unread:
                backlog.remove(endpoint)
    if len(backlog) >= limit:
        return Refusal(
            RefusalCode.BACKLOG_FULL, f"its listener's backlog is full (accept_backlog={limit})"
        )
    return None


def by_screen(screen: Screen | None, address: tuple[str, int]) -> Refusal | None:
    """This runs the program's code, so it may raise anything."""
    if screen is None or (reason := screen(address)) is None:
        return None
    if not isinstance(reason, str):
        raise TypeError(f"screen must return a str or None, not {type(reason).__name__}")
    return Refusal(RefusalCode.SCREENED, reason or "its listener gave no reason")
