"""A run's results as pictures: bars for the races at one size, curves for those at many."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from aioucx.units import format_size
from bench.figures import FIGURES, show
from bench.plan import STACKS, WORKS
from bench.results import Results, Series, strongest_peer

_COLUMNS = 3
_HEADLINES = 6  # the loads of real programs, with which a full run starts
_DPI = 120
_COLORS = {
    "aioucx": "tab:blue",
    "the strongest peer": "tab:orange",
    "others": "darkgrey",
    "a limit of the host": "gainsboro",
}


def save_plots(results: Results, folder: Path) -> None:
    """Write `races.png`, its first rows as `loads.png`, and `PATH-WORK.png` for each sweep."""
    bars = []
    for (path, work), race in results.races().items():
        if len({series.size for series in race}) == 1:
            bars.append(race)
        else:
            picture = Figure((8, 4.5), _DPI, layout="constrained")
            _draw_curves(picture.add_subplot(), race)
            picture.suptitle(results.describe_builds())
            picture.savefig(folder / f"{path}-{work}.png")
    if bars:
        _save_bars(bars, results.describe_builds(), folder / "races.png")
    if len(bars) > _HEADLINES:
        _save_bars(bars[:_HEADLINES], results.describe_builds(), folder / "loads.png")


def _save_bars(races: list[list[Series]], title: str, path: Path) -> None:
    rows, columns = math.ceil(len(races) / _COLUMNS), min(len(races), _COLUMNS)
    picture = Figure((4.2 * columns, 2.8 * rows), _DPI, layout="constrained")
    for place, race in enumerate(races, start=1):
        _draw_bars(picture.add_subplot(rows, columns, place), race)
    picture.suptitle(title)
    key = [Patch(color=color, label=kind) for kind, color in _COLORS.items()]
    picture.legend(
        handles=key, loc="outside lower center", ncols=2 * min(columns, 2), frameon=False
    )
    picture.savefig(path)


def _draw_bars(axes: Axes, race: list[Series]) -> None:
    work = WORKS[race[0].work]
    label, scale, _ = FIGURES[work.figure]
    for series in race:
        median, values = series.median(work.figure), series.values(work.figure)
        spread = [[(median - min(values)) * scale], [(max(values) - median) * scale]]
        color = _COLORS[_kind(series, race)]
        bar = axes.barh(series.stack, median * scale, xerr=spread, color=color)
        axes.bar_label(bar, [show(work.figure, median)], padding=3)
    better = "more" if work.more_is_better else "less"
    axes.set(title=f"{race[0].path}: {race[0].work}", xlabel=f"{label} ({better} is better)")
    axes.margins(x=0.2)
    axes.locator_params("x", nbins=4)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def _kind(series: Series, race: list[Series]) -> str:
    if series.stack == "aioucx":
        return "aioucx"
    if series is strongest_peer(race):
        return "the strongest peer"
    return "a limit of the host" if STACKS[series.stack].role == "limit" else "others"


def _draw_curves(axes: Axes, race: list[Series]) -> None:
    figure = WORKS[race[0].work].figure
    label, scale, _ = FIGURES[figure]
    for number, stack in enumerate(STACKS):
        if curve := [series for series in race if series.stack == stack]:
            sizes, color = [series.size for series in curve], f"C{number}"
            low, middle, high = (
                [min(series.values(figure)) * scale for series in curve],
                [series.median(figure) * scale for series in curve],
                [max(series.values(figure)) * scale for series in curve],
            )
            axes.plot(sizes, middle, ".-", color=color, label=stack)
            axes.fill_between(sizes, low, high, color=color, alpha=0.15, linewidth=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_size(int(size))))
    title = f"{race[0].path}: {race[0].work}"
    axes.set(title=title, xlabel="message size", ylabel=label, yscale="log")
    axes.grid(alpha=0.3)
    axes.legend()
