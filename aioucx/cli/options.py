"""Turning what the user typed, and the environment, into values."""

import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from aioucx import units
from aioucx.cli.console import print_warning
from aioucx.config import Config, mistyped_variables, ucx_arguments

T = TypeVar("T")


def load_config(**overrides: object) -> Config:
    """The settings for a command: `overrides`, then `AIOUCX_…`, `UCX_…` and the defaults.

    An override of `None`, an option that was not given, is skipped. Each call warns of
    mistyped variables, so call it once and derive the rest with `changed`.
    """
    for variable, nearest in mistyped_variables(os.environ).items():
        hint = f"; did you mean {nearest}?" if nearest else ""
        print_warning(f"the variable {variable} sets nothing{hint}")
    given = {name: value for name, value in overrides.items() if value is not None}
    return Config(**ucx_arguments(os.environ) | given)


def parser(parse: Callable[[str], T], flag: str | None = None) -> Callable[[str], T]:
    """Make a parser's `ValueError` a usage error. Name the `flag` if Typer is not the caller."""

    def parse_option(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(f"{text!r}: {error}", param_hint=flag) from None

    return parse_option


def parse_sizes(text: str) -> list[int]:
    """Sizes between commas, where `1k..1M` stands for each doubling from one end to the other."""
    sizes = []
    _check_commas(text := units.unquote(text))
    for part in text.split(","):
        first, dots, last = part.partition("..")
        size, end = units.parse_size(first), units.parse_size(last if dots else first)
        if size > end:
            raise ValueError("a sweep goes from the smaller size to the larger")
        while size < end:
            sizes.append(size)
            size = max(1, 2 * size)
        sizes.append(end)
    return sizes


def _check_commas(text: str) -> None:
    """A comma parts two sizes, but people also write one between thousands."""
    if re.search(r",0\d", text):
        raise ValueError("a size starts with 0; commas part sizes, so write 1024, not 1,024")
    for grouped in re.findall(r"\b\d{1,3}(?:,\d{3})+\b", text):
        if (size := int(grouped.replace(",", ""))).bit_count() == 1:
            print_warning(f"{grouped} is read as a list of sizes; for one size, write {size}")


def _parse_plot_path(text: str) -> Path:
    path = Path(text).expanduser()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError("expected a file name that ends in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise ValueError(f"there is no directory {path.parent}")
    if importlib.util.find_spec("matplotlib") is None:
        install = shlex.join([sys.executable, "-m", "pip", "install", "aioucx[plot]"])
        raise ValueError(f"a plot needs Matplotlib. Install it with: {install}")
    return path


BindOption = Annotated[str, typer.Option(help="The address on which a server listens.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
PlotOption = Annotated[
    Path | None,
    typer.Option(
        "--plot",
        parser=parser(_parse_plot_path),
        metavar="FILE",
        help="Draw the result into a PNG, SVG or PDF file. Needs aioucx[plot].",
    ),
]
