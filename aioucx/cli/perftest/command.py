"""The flags of `aioucx perftest`, and the client's side of a command."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer
import uvloop
from typer import Option

import aioucx
from aioucx import units
from aioucx.cli.children import LOOPBACK, child_processes
from aioucx.cli.console import print_note
from aioucx.cli.errors import CommandError
from aioucx.cli.options import BindOption, JsonOption, load_config, parse_sizes, parser
from aioucx.cli.perftest.plan import TESTS, Plan, parse_test_name
from aioucx.cli.perftest.report import CsvReport, JsonReport, Report, TableReport
from aioucx.cli.perftest.server import pin_to, serve_one_client, serve_parent
from aioucx.cli.perftest.session import Client

_MAX_DEFAULT_WARMUP = 10_000


@dataclass(frozen=True)
class _Length:
    """How long to run each size. `None` leaves a count to us."""

    iterations: int | None
    warmup: int | None
    seconds: float


def _parse_cpus(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise ValueError("expected CPU numbers, such as 0 or 0,1")
    return [int(part) for part in text.split(",")]


def perftest(
    host: Annotated[
        str | None, typer.Argument(help="The server. Without it or -l, be the server.")
    ] = None,
    name: Annotated[
        str,
        Option(
            "-t", "--test", parser=parser(parse_test_name), metavar="TEST", help=", ".join(TESTS)
        ),
    ] = "tag_lat",
    sizes: Annotated[
        str, Option("-s", "--size", help="A size, a list (8,64k), or a doubling sweep (1..16M).")
    ] = "8",
    iterations: Annotated[
        int | None, Option("-n", "--iterations", min=1, max=10**12, help="Iterations to time.")
    ] = None,
    duration: Annotated[
        float,
        Option(
            parser=parser(units.parse_time), metavar="TIME", help="Time for each size, without -n."
        ),
    ] = 1.0,
    warmup: Annotated[
        int | None, Option("-w", "--warmup", min=0, max=10**12, help="Untimed iterations first.")
    ] = None,
    outstanding: Annotated[
        int | None, Option("-O", "--outstanding", help="Operations under way at once.")
    ] = None,
    unexpected: Annotated[
        bool, Option("-U", "--unexpected", help="Receive only after a probe sees the message.")
    ] = False,
    validate: Annotated[bool, Option("-V", "--validate", help="Check every byte.")] = False,
    loopback: Annotated[
        bool, Option("-l", "--loopback", help="Start the server too, on this host.")
    ] = False,
    port: Annotated[int, Option("-p", "--port", min=0, max=65535, help="Server's port.")] = 13337,
    bind: BindOption = "0.0.0.0",
    cpus: Annotated[
        str | None,
        Option("-c", "--cpus", help="CPUs to run on. With -l: the client's, then the server's."),
    ] = None,
    final_only: Annotated[
        bool, Option("-f", "--final", help="Print only the final line of each size.")
    ] = False,
    as_csv: Annotated[bool, Option("-v", "--csv", help="Print the result as CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure latency and bandwidth, as ucx_perftest does."""
    if host is not None and loopback:
        raise CommandError("give a host or -l, not both")
    if as_csv and as_json:
        raise CommandError("give -v or --json, not both")
    config = load_config()
    cpu_list = parser(_parse_cpus, "-c")(cpus) if cpus is not None else []
    pin_to(cpu_list[:1] if loopback else cpu_list)
    if host is None and not loopback:
        uvloop.run(
            serve_one_client(
                bind, port, config, lambda at: print_note(f"Waiting for a client on port {at}")
            )
        )
        return

    plans = [
        Plan(
            name=name,
            size=size,
            outstanding=TESTS[name].outstanding if outstanding is None else outstanding,
            unexpected=unexpected,
            validate=validate,
        )
        for size in parser(parse_sizes, "-s")(sizes)
    ]
    for plan in plans:
        plan.check_memory(config.max_message_size)
    report: Report = TableReport(final_only=final_only)
    if as_csv or as_json:
        report = CsvReport() if as_csv else JsonReport(plans[0])

    async def run() -> None:
        async with contextlib.AsyncExitStack() as stack:
            if host is None:
                children = await stack.enter_async_context(child_processes())
                server = await children.start(
                    "the server",
                    serve_parent,
                    settings=dataclasses.asdict(config),
                    cpus=cpu_list[1:],
                )
                address = LOOPBACK, await server.receive()
            else:
                address = host, port
            async with await aioucx.connect(*address, config=config) as endpoint:
                await _run_plans(endpoint, plans, _Length(iterations, warmup, duration), report)

    uvloop.run(run())


async def _run_plans(
    endpoint: aioucx.Endpoint, plans: Sequence[Plan], length: _Length, report: Report
) -> None:
    report.begin()
    for plan in plans:
        client = await Client.agree(endpoint, plan)
        iterations = length.iterations or await client.iterations_for(length.seconds)
        warmup = length.warmup
        if warmup is None:
            warmup = min(iterations // 10, _MAX_DEFAULT_WARMUP)
        if warmup:
            await client.run(warmup)
        report.final(await client.run(iterations, report.progress))
    report.end()
