"""The flags and the output of `aioucx trace`."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from aioucx import units
from aioucx.cli.console import print_json, print_warning
from aioucx.cli.errors import CommandError
from aioucx.cli.options import JsonOption, PlotOption, parser
from aioucx.cli.trace.reading import Event, Trace
from aioucx.cli.trace.summary import ConnectionSummary, sum_up
from aioucx.inspection import counted, printable

_JSON_VERSION = 1
_parse_time = parser(units.parse_time)


def trace(
    file: Annotated[
        Path, typer.Argument(help="A file that Config(trace=DIRECTORY) or AIOUCX_TRACE wrote.")
    ],
    uid: Annotated[
        str | None,
        Option(help="Only the connection whose uid starts so. A plot shows the busiest otherwise."),
    ] = None,
    events: Annotated[bool, Option("--events", help="List the events, one to a line.")] = False,
    start: Annotated[
        float | None,
        Option(parser=_parse_time, metavar="TIME", help="Where --events and --plot start."),
    ] = None,
    end: Annotated[
        float | None, Option(parser=_parse_time, metavar="TIME", help="Where they end.")
    ] = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sum up a worker's trace, or draw it."""
    if events and as_json:
        raise CommandError("--events and --json exclude each other: the file itself is JSON lines")
    span = start or 0.0, math.inf if end is None else end
    if span[0] > span[1]:
        raise CommandError("--start is later than --end")
    source = Trace(_one_file(file.expanduser()))
    summary = sum_up(source)
    if source.damaged:
        print_warning(f"skipped {counted(source.damaged, 'damaged line')}")
    if uid is not None:
        summary.connections = [_find(summary.connections, uid)]
    if as_json:
        print_json(dataclasses.asdict(summary), version=_JSON_VERSION)
    elif events:
        chosen = _within(source, span, uid and summary.connections[0].uid)
        _print(_listing(chosen, name_each=len(summary.connections) > 1))
    else:
        _print(summary.lines())
    if plot:
        if not summary.connections:
            raise CommandError("there is nothing to draw, as the trace has no connection")
        from aioucx.cli.trace.plot import plot_trace  # Matplotlib is slow to import

        busiest = summary.connections[0]
        title = printable(f"{summary.worker} to {busiest.peer}, uid {busiest.uid}")
        plot_trace(_within(source, span, busiest.uid), title, plot)


def _one_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    files = sorted(path.glob("aioucx-*.jsonl"))
    if len(files) != 1:
        latest = f"; name one, such as {files[-1]}" if files else ""
        raise CommandError(f"{path} is a directory with {counted(len(files), 'trace')}{latest}")
    return files[0]


def _find(connections: list[ConnectionSummary], typed: str) -> ConnectionSummary:
    prefix = units.fold(typed).removeprefix("0x")
    found = [each for each in connections if str(each.uid).startswith(prefix)]
    if len(found) != 1:
        raise CommandError(f"--uid {typed} fits {counted(len(found), 'connection')} of this trace")
    return found[0]


def _within(source: Trace, span: tuple[float, float], uid: str | None) -> Iterator[Event]:
    return (
        event
        for event in source
        if span[0] <= event["t"] <= span[1] and (not uid or event.get("uid") == uid)
    )


def _listing(events: Iterable[Event], name_each: bool) -> Iterator[str]:
    for event in events:
        at, kind, uid = event.pop("t"), event.pop("event"), event.pop("uid", "")
        if event.get("count") == 1:
            del event["count"]
        words = [event.pop(name) for name in ("kind", "name") if name in event]
        words += (f"{name}={value}" for name, value in event.items())
        owner = f"{uid[:8]:8} " if name_each else ""
        yield f"{at:10.6f} {owner}{kind:10} {' '.join(words)}".rstrip()


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))
