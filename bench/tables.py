"""A run's results as tables."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from aioucx.units import format_size
from bench.figures import FIGURES, show
from bench.plan import STACKS, WORKS
from bench.results import Results, Series, strongest_peer
from bench.targets import Verdict

_SAME = {"rate": ("bandwidth", "round_trip"), "per_cpu_second": ("cpu_per_message",)}
_OUTCOMES = {True: Text("met", "green"), False: Text("missed", "red"), None: Text("no peer")}


def tables(results: Results, verdicts: list[Verdict]) -> Iterator[RenderableType]:
    for (path, work), race in results.races().items():
        one_size = len({series.size for series in race}) == 1
        yield (_race if one_size else _sweep)(f"{path}: {work}", WORKS[work].figure, race)
    if (summary := _beside_strongest(results)).row_count:
        yield summary
    if verdicts:
        yield _targets(verdicts, results.builds["aioucx"])
    if results.builds:
        yield Text(f"Raced {results.describe_builds()}.")
    yield Text(f"A hypervisor took {results.steal:g}% of the CPU time during this run.")
    for name, reason in results.skipped.items():
        yield Text(f"Skipped {name}: {reason}", "yellow")


def _table(title: str, names: list[str], numbers: list[str]) -> Table:
    return Table(
        *(Column(header, no_wrap=True) for header in names),
        *(Column(header, justify="right") for header in numbers),
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
    )


def _race(title: str, figure: str, race: list[Series]) -> Table:
    # Some figures say the same thing, so show only one of them.
    repeats = {figure, "rate", *_SAME.get(figure, ())}
    ours = next((series.median(figure) for series in race if series.stack == "aioucx"), None)
    others = [name for name in FIGURES if name not in repeats and any(s.values(name) for s in race)]
    headers = [
        FIGURES[figure].label,
        "aioucx / this",
        "min",
        "max",
        "rounds",
        *(FIGURES[name].label for name in others),
    ]
    table = _table(f"{title}, {format_size(race[0].size)}", ["stack"], headers)
    strongest = strongest_peer(race)
    for series in race:
        values = series.values(figure)
        limit = " (limit)" if STACKS[series.stack].role == "limit" else ""
        table.add_row(
            series.stack + limit,
            show(figure, series.median(figure)),
            f"{ours / series.median(figure):#.3g}" if ours and series.stack != "aioucx" else "",
            show(figure, min(values)),
            show(figure, max(values)),
            str(len(values)),
            *(show(name, series.median(name)) if series.values(name) else "" for name in others),
            style="bold" if series is strongest else None,
        )
    return table


def _beside_strongest(results: Results) -> Table:
    names, numbers = ["path", "work", "peer"], ["unit", "aioucx", "peer", "ratio", ""]
    table = _table("beside the strongest peer", names, numbers)
    for (path, work), race in results.races().items():
        ours = next((series for series in race if series.stack == "aioucx"), None)
        if ours is None or (peer := strongest_peer(race)) is None:
            continue
        figure = WORKS[work].figure
        medians = ours.median(figure), peer.median(figure)
        ratio = medians[0] / medians[1]
        ahead = ratio >= 1 if WORKS[work].more_is_better else ratio <= 1
        table.add_row(
            path,
            work,
            peer.stack,
            FIGURES[figure].label,
            *(show(figure, median) for median in medians),
            f"{ratio:#.3g}",
            Text("ahead", "green") if ahead else Text("behind", "red"),
        )
    return table


def _sweep(title: str, figure: str, race: list[Series]) -> Table:
    stacks = list(dict.fromkeys(series.stack for series in race))
    table = _table(f"{title}, {FIGURES[figure].label}", [], ["size", *stacks])
    for size in sorted({series.size for series in race}):
        cells = [show(figure, series.median(figure)) for series in race if series.size == size]
        table.add_row(format_size(size), *cells)
    return table


def _targets(verdicts: list[Verdict], build: str) -> Table:
    table = _table(
        f"targets of the {build} build", ["path", "work", "measure"], ["value", "target", ""]
    )
    for verdict in verdicts:
        table.add_row(
            verdict.path,
            verdict.work,
            verdict.measure,
            "" if verdict.value is None else f"{verdict.value:#.3g}",
            f"{verdict.bound} {verdict.limit:.3g}",
            _OUTCOMES[verdict.met],
        )
    return table
