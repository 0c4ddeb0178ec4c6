"""The flags and the output of `aioucx calibrate`."""

import statistics
from typing import Annotated

import typer
import uvloop
from rich.progress import Progress
from typer import Option

import aioucx
from aioucx.cli.calibrate import pingpong
from aioucx.cli.calibrate.fit import Calibration, crossover
from aioucx.cli.console import print_json, print_note, stderr
from aioucx.cli.errors import CommandError
from aioucx.cli.options import BindOption, JsonOption, PlotOption, load_config
from aioucx.config import SETTINGS

_JSON_VERSION = 1


def calibrate(
    host: Annotated[
        str | None,
        typer.Argument(help="A host that runs calibrate --serve. Without it, measure loopback."),
    ] = None,
    serve: Annotated[bool, Option("--serve", help="Be the server, for one client.")] = False,
    port: Annotated[
        int, Option("-p", "--port", min=1, max=65534, help="The first of the server's two ports.")
    ] = 13337,
    bind: BindOption = "0.0.0.0",
    rounds: Annotated[int, Option(min=1, help="How often to measure each size.")] = 9,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the cost lines of eager and rendezvous."""
    configs = pingpong.forced_configs(load_config())
    ports = [port, port + 1]
    if serve:
        if host is not None or plot or as_json:
            raise CommandError("a host, --plot and --json are for the client, not for --serve")
        waiting = f"Waiting for a client on ports {port} and {port + 1}"
        uvloop.run(pingpong.serve_echo(bind, ports, configs, lambda _: print_note(waiting)))
        return

    calibration, datagram_size = uvloop.run(_measure(configs, host, ports, rounds))
    path = f"{host or 'loopback'}, datagrams of {datagram_size:,} B"
    if as_json:
        _print_as_json(calibration, datagram_size)
    else:
        _print_as_script(calibration, path)
    if plot:
        from aioucx.cli.calibrate.plot import plot_calibration  # Matplotlib is slow to import

        plot_calibration(calibration, f"Eager and rendezvous: {path}", plot)


async def _measure(
    configs: list[aioucx.Config], host: str | None, ports: list[int], rounds: int
) -> tuple[Calibration, int]:
    async with pingpong.echo_endpoints(configs, host, ports) as endpoints:
        sizes = pingpong.eager_sizes(endpoints[0])
        # Without auto_refresh, no drawing thread takes the GIL in the middle of a measurement.
        with Progress(console=stderr, auto_refresh=False, transient=True) as progress:
            task = progress.add_task("Measuring", total=rounds)
            times = await pingpong.measure(
                endpoints, sizes, rounds, lambda: progress.update(task, advance=1, refresh=True)
            )
        eager, rndv = ({size: statistics.median(each[size]) for size in sizes} for each in times)
        return Calibration.fit(eager, rndv), endpoints[0].stats().datagram_size


def _print_as_script(calibration: Calibration, path: str) -> None:
    """Everything but the settings is a comment, so that a shell can read the output."""
    print(f"# One-way times on {path}")
    print(f"# {'size':>10} {'eager (us)':>12} {'rendezvous (us)':>16}")
    for size, eager in calibration.eager_times.items():
        print(f"# {size:>10} {eager * 1e6:>12.1f} {calibration.rndv_times[size] * 1e6:>16.1f}")
    crossing = crossover(calibration.eager, calibration.rndv)
    if crossing is None:
        print("# The lines do not cross: rendezvous moves bytes no faster than eager.")
    else:
        print(f"# The lines cross at {crossing} bytes, before rndv_perf_diff and the limits apply.")
    for name, value in calibration.settings().items():
        setting = SETTINGS[name]
        print(f"export {setting.variable}={setting.show(value).replace(' ', '')}")


def _print_as_json(calibration: Calibration, datagram_size: int) -> None:
    document = {
        "datagram_size": datagram_size,
        "settings": calibration.settings(),
        "crossover": crossover(calibration.eager, calibration.rndv),
        "times": [
            {"size": size, "eager_seconds": eager, "rndv_seconds": calibration.rndv_times[size]}
            for size, eager in calibration.eager_times.items()
        ],
    }
    print_json(document, version=_JSON_VERSION)
