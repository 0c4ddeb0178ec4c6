"""The flags, the progress and the output of `aioucx incast`."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import psutil
import uvloop
from rich.progress import BarColumn, Progress, TextColumn
from typer import Option

import aioucx
from aioucx import units
from aioucx.cli.console import print_json, print_note, stderr, stdout
from aioucx.cli.incast.load import STALL_MODES, Load
from aioucx.cli.incast.results import Result, Sample
from aioucx.cli.incast.run import compare
from aioucx.cli.incast.table import describe, tabulate
from aioucx.cli.options import JsonOption, PlotOption, load_config, parser
from aioucx.config import SETTINGS

_JSON_VERSION = 1


def _parse_size(text: str) -> int:
    if (size := units.parse_size(text)) > psutil.virtual_memory().available:
        raise ValueError("a message must fit in this host's free memory")
    return size


def _parse_duration(text: str) -> float:
    if not (seconds := units.parse_time(text)):
        raise ValueError("must be more than 0")
    return seconds


def _parse_pace(text: str) -> float:
    if (pace := units.parse_number(units.fold(text).removesuffix("/s"))) < 0:
        raise ValueError("a pace cannot be negative")
    return pace


def _parse_stall_mode(text: str) -> str:
    if (mode := units.fold(text)) not in STALL_MODES:
        raise ValueError(f"expected {' or '.join(STALL_MODES)}")
    return mode


def _parsed(parse: Callable[[str], object], metavar: str, help: str) -> Any:
    return Option(parser=parser(parse), metavar=metavar, help=help)


def _setting(name: str, metavar: str) -> Any:
    return _parsed(SETTINGS[name].kind.parse, metavar, f"Sets {name}. {SETTINGS[name].doc}")


def incast(
    senders: Annotated[int, Option(min=1, help="Sender processes.")] = 8,
    endpoints: Annotated[int, Option(min=1, help="Endpoints of each sender.")] = 2,
    size: Annotated[Any, _parsed(_parse_size, "SIZE", "The size of a message.")] = "16k",
    stall: Annotated[
        Any, _parsed(units.parse_time, "TIME", "How long the receiver waits before it reads.")
    ] = "1s",
    stall_mode: Annotated[
        Any,
        _parsed(
            _parse_stall_mode,
            "MODE",
            "What stalls: only the reader, or with frozen the receiver's progress too.",
        ),
    ] = "reader",
    duration: Annotated[
        Any, _parsed(_parse_duration, "TIME", "How long it then reads, in each mode.")
    ] = "4s",
    pace: Annotated[
        Any, _parsed(_parse_pace, "N", "Messages that it reads a second. 0 is all it can.")
    ] = "5000",
    budget: Annotated[int | None, _setting("recv_budget", "SIZE")] = None,
    socket_buffer: Annotated[int | None, _setting("socket_buffer", "SIZE")] = None,
    window: Annotated[int | None, _setting("fc_wnd_size", "N")] = None,
    rx_queue_len: Annotated[int | None, _setting("rx_queue_len", "N")] = None,
    modes: Annotated[
        str, Option(metavar="LIST", help="The kinds of flow control to run, between commas.")
    ] = "credit,window,none",
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send from many processes into one, and compare the kinds of flow control."""
    parse_mode = parser(SETTINGS["flow_control"].kind.parse, "--modes")
    chosen = [parse_mode(mode) for mode in units.unquote(modes).split(",")]
    load = Load(senders, endpoints, size, stall, stall_mode, duration, pace)
    config = load_config(
        recv_budget=budget,
        socket_buffer=socket_buffer,
        fc_wnd_size=window,
        rx_queue_len=rx_queue_len,
        progress="loop" if stall_mode == "frozen" else None,  # a thread would not freeze
    )
    results = _run_with_progress(load, config, chosen)
    if as_json:
        _print_as_json(load, config, results)
    else:
        stdout.print(describe(load, config), end="\n\n", soft_wrap=True)
        stdout.print(tabulate(results))
    if plot:
        from aioucx.cli.incast.plot import plot_incast  # Matplotlib is slow to import

        plot_incast(results, load, config, describe(load, config), plot)


def _run_with_progress(load: Load, config: aioucx.Config, modes: list[str]) -> list[Result]:
    """On a terminal, a bar with live counts. In a log, a line for each second."""
    columns = BarColumn(bar_width=16), TextColumn("{task.description}")
    hidden = not stderr.is_terminal
    noted = None
    with Progress(*columns, console=stderr, transient=True, disable=hidden) as progress:
        bar = progress.add_task("Starting the processes", total=load.stall + load.duration)

        def watch(mode: str, sample: Sample) -> None:
            nonlocal noted
            state = (
                f"{mode}, {sample.time:.0f} s: {sample.messages:,} read, "
                f"{sample.queued_bytes / units.MIB:.1f} MiB queued, {sample.rnr_naks:,} RNR NAKs"
            )
            progress.update(bar, completed=sample.time, description=state)
            if hidden and noted != (second := (mode, int(sample.time))):
                noted = second
                print_note(state)

        return uvloop.run(compare(load, config, modes, watch))


def _print_as_json(load: Load, config: aioucx.Config, results: list[Result]) -> None:
    settings = dataclasses.asdict(config)
    del settings["flow_control"]  # each result names its own
    document = {
        "load": dataclasses.asdict(load),
        "settings": settings,
        "results": [dataclasses.asdict(result) for result in results],
    }
    print_json(document, version=_JSON_VERSION)
