"""The picture of an incast."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import aioucx
from aioucx.cli.incast.load import Load
from aioucx.cli.incast.results import Result
from aioucx.units import MIB

# Lines often coincide, so each is thinner than the one that it may cover.
_STYLES = {
    "credit": {"color": "tab:blue", "linewidth": 3},
    "window": {"color": "tab:red", "linewidth": 1.8},
    "none": {"color": "tab:orange", "linewidth": 1.4, "linestyle": "--"},
}


def plot_incast(
    results: Sequence[Result], load: Load, config: aioucx.Config, title: str, path: Path
) -> None:
    """Draw queue depth, RNR NAKs and goodput over time, and what each mode sent in the stall."""
    figure = Figure(figsize=(8, 8.5), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=(4, 1))
    over_time, in_stall = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    queue, naks, goodput = panels = over_time.subplots(3, sharex=True)
    for result in results:
        samples, style = result.samples, _STYLES[result.mode]
        times = [sample.time for sample in samples]
        depths = [sample.queued_bytes / MIB for sample in samples]
        rates = [(b.messages - a.messages) / (b.time - a.time) for a, b in pairwise(samples)]
        queue.plot(times, depths, label=result.mode, **style)
        naks.plot(times, [sample.rnr_naks for sample in samples], **style)
        goodput.plot(times[1:], rates, **style)
    budget = config.recv_budget / MIB
    queue.axhline(budget, color="black", linewidth=1, linestyle=":", label="recv_budget")
    for axes in panels:
        if load.stall:
            axes.axvspan(0, load.stall, color="grey", alpha=0.15, lw=0, label="stall")
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.grid(alpha=0.3)
    queue.set(ylabel="queue depth (MiB)")
    naks.set(ylabel="RNR NAKs so far")
    goodput.set(ylabel="goodput (messages/s)", xlabel="time (s)")
    goodput.set_xlim(0, load.stall + load.duration)
    handles, labels = queue.get_legend_handles_labels()
    over_time.legend(handles, labels, loc="outside lower center", ncols=len(labels))
    windows = load.senders * load.endpoints * config.fc_wnd_size
    _plot_sent_in_stall(in_stall.subplots(), results, windows)
    figure.suptitle(title, fontsize="medium")
    figure.savefig(path, dpi=110)


def _plot_sent_in_stall(axes: Axes, results: Sequence[Result], windows: int) -> None:
    bars = axes.barh(
        range(len(results)),
        [result.sent_in_stall for result in results],
        tick_label=[result.mode for result in results],
        color=[_STYLES[result.mode]["color"] for result in results],
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.axvline(windows, color="black", linewidth=1, linestyle=":")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="messages sent in the stall (dotted: one window for each endpoint)")
