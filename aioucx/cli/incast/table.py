"""An incast's results as people read them."""

from collections.abc import Callable, Sequence

from rich import box
from rich.table import Table

import aioucx
from aioucx.cli.incast.load import Load
from aioucx.cli.incast.results import Result
from aioucx.units import MIB, format_size, format_time


def _count(count: float) -> str:
    return f"{count:,.0f}"


def _mebibytes(size: float) -> str:
    return f"{size / MIB:,.2f}" if size >= MIB / 10 else f"{size / MIB:.2g}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f}"


_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "goodput": ("Goodput (MiB/s)", _mebibytes),
    "message_rate": ("Goodput (messages/s)", _count),
    "sent_in_stall": ("Sent in the stall (messages)", _count),
    "rnr_naks": ("RNR NAKs", _count),
    "retransmits": ("Retransmits", _count),
    "kernel_drops": ("Kernel drops", _count),
    "peak_queued_bytes": ("Peak queued (MiB)", _mebibytes),
    "peak_memory_growth": ("Peak memory growth (MiB)", _mebibytes),
    "latency_median": ("Median latency (ms)", _milliseconds),
    "latency_p99": ("99th percentile latency (ms)", _milliseconds),
    "fairness": ("Jain's fairness", "{:.3f}".format),
}


def describe(load: Load, config: aioucx.Config) -> str:
    """Two lines that say what was run."""
    pace = f"{load.pace:,g} messages/s" if load.pace else "all it can"
    stall = "is frozen" if load.stall_mode == "frozen" else "reads nothing"
    return (
        f"Senders: {load.senders}, endpoints of each: {load.endpoints}, "
        f"messages: {format_size(load.size)}, budget: {format_size(config.recv_budget)}, "
        f"window: {config.fc_wnd_size}\n"
        f"The receiver {stall} for {format_time(load.stall)}, "
        f"then reads {pace} for {format_time(load.duration)}"
    )


def tabulate(results: Sequence[Result]) -> Table:
    """A column for each mode."""
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for result in results:
        table.add_column(result.mode, justify="right", overflow="fold")
    for name, (label, show) in _ROWS.items():
        values = [getattr(result, name) for result in results]
        table.add_row(label, *("-" if value is None else show(value) for value in values))
    return table
