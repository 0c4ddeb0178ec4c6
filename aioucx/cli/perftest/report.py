"""Results as a table, as CSV or as JSON."""

import dataclasses

import aioucx
from aioucx.cli.console import build_name, print_json
from aioucx.cli.perftest.meter import Row
from aioucx.cli.perftest.plan import Plan

_JSON_VERSION = 1
# The names and the order of `ucx_perftest -v`, so that its readers work, and then the size.
_CSV_HEADER = (
    "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr,size"
)
_TABLE_HEADER = """\
{:<31}latency (us)               bandwidth (MB/s)     messages/s
            size iterations    median   average   overall   average   overall   average   overall"""
_TABLE_ROW = "{:<6}{:>10} {:>10}" + " {:>9.3f}" * 3 + " {:>9.2f}" * 2 + " {:>9.0f}" * 2


class Report:
    """Where the rows of one command go."""

    def begin(self) -> None:
        """The server is there."""

    def progress(self, row: Row) -> None:
        """A second has passed."""

    def final(self, row: Row) -> None:
        """A size is done."""

    def end(self) -> None:
        """Every size is done."""


class TableReport(Report):
    """Lines of fixed width, each printed when it is known."""

    def __init__(self, *, final_only: bool) -> None:
        self._final_only = final_only

    def begin(self) -> None:
        print(_TABLE_HEADER.format(build_name()), flush=True)

    def progress(self, row: Row) -> None:
        if not self._final_only:
            print(_TABLE_ROW.format("", *dataclasses.astuple(row)), flush=True)

    def final(self, row: Row) -> None:
        print(_TABLE_ROW.format("Final:", *dataclasses.astuple(row)), flush=True)


class CsvReport(Report):
    """A line for each size."""

    def begin(self) -> None:
        print(_CSV_HEADER, flush=True)

    def final(self, row: Row) -> None:
        size, iterations, *figures = dataclasses.astuple(row)
        print(iterations, *(f"{figure:.3f}" for figure in figures), size, sep=",", flush=True)


class JsonReport(Report):
    """One document, at the end."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._rows: list[Row] = []

    def final(self, row: Row) -> None:
        self._rows.append(row)

    def end(self) -> None:
        document = {
            "test": self._plan.name,
            "outstanding": self._plan.outstanding,
            "unexpected": self._plan.unexpected,
            "validate": self._plan.validate,
            "compiled": aioucx.COMPILED,
            "results": [dataclasses.asdict(row) for row in self._rows],
        }
        print_json(document, version=_JSON_VERSION)
