"""The picture of one connection's trace."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from aioucx.cli.errors import CommandError
from aioucx.cli.trace.reading import Event
from aioucx.inspection import printable

MAX_ROWS = 16
MANY = 500  # points, above which they are drawn small, and as a bitmap
_SENT, _RECEIVED, _TROUBLE, _ACKED = "tab:blue", "tab:orange", "tab:red", "tab:green"
_TOLD_BY_FRAMES = ("rndv_sends", "deferred_sends")


class _Series(defaultdict[str, list[tuple[float, float]]]):
    """Points in time, by name."""

    def __init__(self) -> None:
        super().__init__(list)

    def draw(self, axes: Axes, name: str, color: str, marker: str | None = None) -> None:
        """With no marker it is a level, which holds until the next point."""
        if not (points := self.get(name)):
            return
        times, values = zip(*points, strict=True)
        if marker is None:
            axes.step(times, values, where="post", color=color, linewidth=1.3, label=name)
        else:
            many = len(points) > MANY
            size = 2 if many else 6
            axes.plot(times, values, marker, color=color, ms=size, label=name, rasterized=many)


def plot_trace(events: Iterable[Event], title: str, path: Path) -> None:
    """Draw PSNs and losses, frames and drops, the window, and credit, with a line at each reset."""
    series, rows, resets = _collect(events)
    if not series:
        raise CommandError("there is nothing to draw in that span of time")
    heights = [2.4, 0.4 + 0.2 * len(rows), 1.1, 1.1]
    figure = Figure(figsize=(8.5, sum(heights) + 1), layout="constrained")
    psns, marks, window, credit = panels = figure.subplots(4, sharex=True, height_ratios=heights)
    series.draw(psns, "received", _RECEIVED, "s")
    series.draw(psns, "sent", _SENT, ".")
    series.draw(psns, "acknowledged", _ACKED)
    series.draw(psns, "lost, sent again", _TROUBLE, "x")
    series.draw(psns, "stale, dropped", _TROUBLE, "D")
    series.draw(window, "congestion window", _SENT)
    series.draw(credit, "send credit", _SENT)
    series.draw(credit, "unread here", _RECEIVED)
    for row, ((_, color), times) in enumerate(rows.items()):
        marks.plot(times, [row] * len(times), "|", color=color, mew=2, rasterized=len(times) > MANY)
    marks.set_yticks(range(len(rows)), [name for name, _ in rows], size="small", parse_math=False)
    marks.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    for at, epoch in resets:
        for axes in panels:
            axes.axvline(at, color="black", linewidth=1, linestyle=":")
        if len(resets) <= MAX_ROWS:
            psns.text(
                at, 1.02, f"epoch {epoch}", transform=psns.get_xaxis_transform(), size="small"
            )
    for axes in panels:
        axes.grid(alpha=0.3)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    for axes in window, credit:
        axes.yaxis.set_major_formatter(EngFormatter("B"))
        axes.set_ylim(0, 1.1 * max(axes.get_ylim()[1], 1))
    psns.yaxis.set_major_locator(MaxNLocator(integer=True))
    psns.set(ylabel="PSN")
    credit.set(xlabel="time (s)")
    figure.suptitle(title, fontsize="medium", parse_math=False)
    figure.savefig(path, dpi=100)


def _collect(
    events: Iterable[Event],
) -> tuple[_Series, dict[tuple[str, str], list[float]], list[tuple[float, int]]]:
    series, resets, at = _Series(), [], 0.0
    rows: dict[tuple[str, str], list[float]] = {}
    last_read: Event = {}
    epoch = None

    def mark(name: str, color: str) -> None:
        if len(rows) < MAX_ROWS or (printable(name), color) in rows:
            rows.setdefault((printable(name), color), []).append(at)

    for event in events:
        at, kind = event["t"], event["event"]
        if kind == "reset":
            resets.append((at, epoch := event["epoch"]))
        elif kind == "send":
            epoch = event.get("epoch", epoch)
            _add_psns(series["lost, sent again" if event.get("repeat") else "sent"], event)
        elif kind == "recv":
            last_read = event
            if "ack" in event and epoch in (None, event.get("epoch")):
                series["acknowledged"].append((at, event["ack"] - 1))
                _add_psns(series["received"], event)
        elif kind in ("send_frame", "recv_frame"):
            way, color = ("sent", _SENT) if kind == "send_frame" else ("received", _RECEIVED)
            mark(f"{event['kind']} {way}", color)
        elif kind == "count" and event["name"] not in _TOLD_BY_FRAMES:
            mark(event["name"], _TROUBLE)
            if event["name"].startswith("stale") and "ack" in last_read:
                series["stale, dropped"].append((at, last_read.get("psn", last_read["ack"] - 1)))
        elif kind == "state":
            series["congestion window"].append((at, event["window"]))
            for name, key in ("send credit", "credit"), ("unread here", "unread"):
                if key in event:
                    series[name].append((at, event[key]))
    for name in "congestion window", "send credit", "unread here":
        if points := series.get(name):
            points.append((at, points[-1][1]))
    return series, rows, resets


def _add_psns(points: list[tuple[float, float]], event: Event) -> None:
    """The first and the last of a run, which is all that a picture can tell apart."""
    if "psn" in event:
        points += ((event["t"], psn) for psn in {event["psn"], event["psn"] + event["count"] - 1})
