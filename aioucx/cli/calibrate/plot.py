"""The picture of a calibration."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from aioucx.cli.calibrate.fit import Calibration, crossover
from aioucx.protocol.selection import SEND_FIRST_SIZE
from aioucx.units import format_rate, format_size, format_time


def plot_calibration(calibration: Calibration, title: str, path: Path) -> None:
    """Draw the measured times, the fitted lines and their crossover."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    sizes = list(calibration.eager_times)
    fitted = calibration.fitted_sizes
    smooth = [fitted[0] * 2 ** (step / 8) for step in range(8 * (len(fitted) - 1) + 1)]
    axes.axvspan(1, SEND_FIRST_SIZE, color="grey", alpha=0.1, label="eager, whatever the lines")
    for name, times, line, marker in (
        ("eager", calibration.eager_times, calibration.eager, "o"),
        ("rendezvous", calibration.rndv_times, calibration.rndv, "s"),
    ):
        (points,) = axes.plot(
            sizes, [times[size] * 1e6 for size in sizes], marker, ms=4, label=f"{name}, measured"
        )
        axes.plot(
            smooth,
            [line.cost(size) * 1e6 for size in smooth],
            color=points.get_color(),
            label=f"{format_time(line.overhead)} + size / {format_rate(line.bandwidth)}",
        )
    crossing = crossover(calibration.eager, calibration.rndv)
    if crossing and crossing <= sizes[-1]:
        axes.axvline(crossing, color="grey", linestyle="--", label=f"crossover, {crossing:,} B")
    axes.set(title=title, xlabel="message size", ylabel="one-way time (µs)")
    axes.set(xscale="log", yscale="log")
    axes.set_xticks(sizes[::2], [format_size(size) for size in sizes[::2]])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
