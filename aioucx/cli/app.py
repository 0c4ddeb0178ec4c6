"""The list of commands, and how a failed one ends."""

import io
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from aioucx.cli import call, run
from aioucx.cli.calibrate.command import calibrate
from aioucx.cli.console import print_error, print_warning
from aioucx.cli.incast.command import incast
from aioucx.cli.info import info
from aioucx.cli.keygen import keygen
from aioucx.cli.perftest.command import perftest
from aioucx.cli.trace.command import trace
from aioucx.errors import Error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (info, keygen, perftest, calibrate, incast, trace):
    app.command()(command)
app.command(context_settings=call.CONTEXT_SETTINGS)(call.call)
app.command(context_settings=run.CONTEXT_SETTINGS)(run.run)


def _print_version(wanted: bool) -> None:
    if wanted:
        print("aioucx", version("aioucx"))
        raise typer.Exit


@app.callback()
def _common_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """UCX's messaging model for asyncio, over UDP."""


def run_app() -> None:
    """Run the command that the arguments name. What the user can mend gets no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a peer's text may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_warning(str(message))
            app(prog_name="aioucx")
    except (Error, OSError) as error:
        print_error(str(error))
        sys.exit(1)
