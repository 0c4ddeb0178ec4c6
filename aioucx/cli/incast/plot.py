"""The picture of an incast."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from matplotlib.figure import Figure

from aioucx.cli.incast.load import Load
from aioucx.cli.incast.results import Result
from aioucx.units import MIB

# Lines often coincide, so each is thinner than the one that it may cover.
_STYLES = {
    "credit": {"color": "tab:blue", "linewidth": 3},
    "window": {"color": "tab:red", "linewidth": 1.8},
    "none": {"color": "tab:orange", "linewidth": 1.4, "linestyle": "--"},
}


def plot_incast(results: Sequence[Result], load: Load, budget: int, title: str, path: Path) -> None:
    """Draw queue depth, RNR NAKs and goodput over time, with a line for each mode."""
    figure = Figure(figsize=(8, 7), layout="constrained")
    queue, naks, goodput = panels = figure.subplots(3, sharex=True)
    for result in results:
        samples, style = result.samples, _STYLES[result.mode]
        times = [sample.time for sample in samples]
        depths = [sample.queued_bytes / MIB for sample in samples]
        rates = [(b.messages - a.messages) / (b.time - a.time) for a, b in pairwise(samples)]
        queue.plot(times, depths, label=result.mode, **style)
        naks.plot(times, [sample.rnr_naks for sample in samples], **style)
        goodput.plot(times[1:], rates, **style)
    queue.axhline(budget / MIB, color="black", linewidth=1, linestyle=":", label="recv_budget")
    for axes in panels:
        if load.stall:
            axes.axvspan(0, load.stall, color="grey", alpha=0.15, lw=0, label="reader stalled")
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.grid(alpha=0.3)
    queue.set(ylabel="queue depth (MiB)")
    naks.set(ylabel="RNR NAKs so far")
    goodput.set(ylabel="goodput (messages/s)", xlabel="time (s)")
    goodput.set_xlim(0, load.stall + load.duration)
    handles, labels = queue.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
    figure.suptitle(title, fontsize="medium")
    figure.savefig(path, dpi=110)
