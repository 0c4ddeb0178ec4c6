"""Whether the default cost lines choose well, and what each protocol costs a late receiver.

python -m bench.selection choice [--ethernet]
python -m bench.selection memory
"""

import asyncio
import dataclasses
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
import uvloop

import aioucx
from aioucx.cli.calibrate import pingpong
from aioucx.cli.children import Pipe, child_processes
from aioucx.units import KIB, MIB, format_size
from bench.namespace import namespace

ROUNDS = 9
TOLERANCE = 0.15
LATE_MESSAGES = 256
LATE_MESSAGE_SIZE = MIB
LATE_SECONDS = 1.0

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.command()
def choice(
    ethernet: Annotated[bool, typer.Option("--ethernet", help="Run at MTU 1500.")] = False,
) -> None:
    """Race the automatic choice against both forced protocols, and fail where it loses."""
    if ethernet:
        with namespace("ethernet") as prefix:
            command = [*prefix, sys.executable, "-m", "bench.selection", "choice"]
            raise typer.Exit(subprocess.call(command))
    raise typer.Exit(0 if uvloop.run(_race()) else 1)


async def _race() -> bool:
    automatic = aioucx.Config(rndv_perf_diff=0)
    configs = [*pingpong.forced_configs(automatic), automatic]
    async with pingpong.echo_endpoints(configs) as endpoints:
        sizes = pingpong.eager_sizes(endpoints[0])
        times = await pingpong.measure(endpoints, sizes, ROUNDS)
        switch = endpoints[-1].protocol_table()[-1]
    print(f"Rendezvous from {switch.start} bytes: {switch.reason}")
    print("    size  eager (us)  rndv (us)  auto (us)  auto/best  spread")
    missed = False
    for size in sizes:
        eager, rndv, auto = (statistics.median(each[size]) for each in times)
        best_rounds = times[0 if eager < rndv else 1][size]
        low, best, high = statistics.quantiles(best_rounds)
        spread = (high - low) / best
        miss = auto / best - 1 > max(TOLERANCE, spread)
        missed |= miss
        print(
            f"{format_size(size):>8} {eager * 1e6:11.1f} {rndv * 1e6:10.1f} {auto * 1e6:10.1f}"
            f" {auto / best:10.2f} {spread:7.0%}{'  missed' if miss else ''}"
        )
    return not missed


@app.command()
def memory() -> None:
    """Send many large messages at once to a receiver that starts to read late."""
    print("flow_control  protocol    unexpected_peak (MiB)  growth of peak RSS (MiB)")
    for flow_control in ("credit", "none"):
        configs = pingpong.forced_configs(aioucx.Config(flow_control=flow_control))
        for protocol, config in zip(("eager", "rendezvous"), configs, strict=True):
            queued, growth = uvloop.run(_send_early(config))
            print(f"{flow_control:<13} {protocol:<11} {queued / MIB:21.2f} {growth / MIB:25.1f}")


async def _send_early(config: aioucx.Config) -> list[int]:
    # By its real name, not as `__main__`, so that the child can import it.
    from bench.selection import receive_late

    data = b"\xa5" * LATE_MESSAGE_SIZE
    async with child_processes() as children:
        settings = dataclasses.asdict(config)
        receiver = await children.start("the receiver", receive_late, settings=settings)
        port = await receiver.receive()
        async with await aioucx.connect(pingpong.LOOPBACK, port, config=config) as endpoint:
            await asyncio.gather(*(endpoint.send(data) for _ in range(LATE_MESSAGES)))
        figures: list[int] = await receiver.receive()
        return figures


async def receive_late(parent: Pipe, settings: dict[str, Any]) -> None:
    """The receiver's process: report its largest unexpected queue, and how much it grew."""
    buffer = bytearray(b"\x00" * LATE_MESSAGE_SIZE)
    async with await aioucx.listen(config=aioucx.Config(**settings)) as listener:
        before = _peak_rss()
        parent.send(listener.port)
        endpoint = await listener.accept()
        await asyncio.sleep(LATE_SECONDS)
        for _ in range(LATE_MESSAGES):
            await endpoint.recv_into(buffer)
        await endpoint.wait_closed()
        parent.send([listener.worker.stats().unexpected_peak, _peak_rss() - before])


def _peak_rss() -> int:
    # Not getrusage: its peak starts from that of the parent.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * KIB


if __name__ == "__main__":
    app()
