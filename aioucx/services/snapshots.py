"""How what `inspect()` returns reads as text."""

from collections.abc import Iterable, Iterator, Sequence

from aioucx.inspection import printable

_MAX_LISTED = 20


def listing(entries: Sequence[object]) -> Iterator[str]:
    yield from (f"  {entry}" for entry in entries[:_MAX_LISTED])
    if len(entries) > _MAX_LISTED:
        yield f"  and {len(entries) - _MAX_LISTED} more"


def as_text(lines: Iterable[str]) -> str:
    """A peer's text in them can start no line, and move no cursor."""
    return "\n".join(map(printable, lines))
