"""Where commands write: results to stdout, everything else to stderr."""

import json
from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

import aioucx

# Markup is off, so that what a peer or a user wrote stays text. Style with `Text`.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def build_name() -> str:
    """Which of the two builds this is, since that changes every figure."""
    return "compiled" if aioucx.COMPILED else "plain Python"


def print_note(message: str) -> None:
    """Tell the user what is going on."""
    _print_aside("", "", message)


def print_warning(message: str) -> None:
    """Tell the user of something that may spoil the results."""
    _print_aside("warning: ", "yellow", message)


def print_error(message: str) -> None:
    """Tell the user why the command failed."""
    _print_aside("error: ", "red", message)


def _print_aside(label: str, style: str, message: str) -> None:
    # A peer's reason may hold line breaks or terminal escapes.
    plain = "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)
    stderr.print(Text.assemble((label, style), plain), soft_wrap=True)


def print_json(document: Mapping[str, object], *, version: int) -> None:
    """Write a command's whole result, with the version of its layout."""
    print(json.dumps({"version": version, **document}, indent=2))
