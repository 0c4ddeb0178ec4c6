"""What a transfer makes of a slow link, on real sockets. Each command fails if a target is missed.

python -m bench.paths shares
python -m bench.paths rival
"""

import asyncio
import ctypes
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, NoReturn

import typer
import uvloop

import aioucx
from aioucx.cli.children import Children, Pipe, child_processes
from aioucx.testing import Relay
from aioucx.units import MIB
from bench.namespace import ENVIRONMENT, NamespaceError, holder, namespace
from bench.patterns.base import payload
from bench.plan import BOTTLENECK_RATE

HOST = "127.0.0.1"
WARM_UP = 5.0  # seconds
LEAST_SHARE = 0.7
FAIR_SHARES = (1 / 3, 2 / 3)
BULK = 16 * MIB
QUEUE_TIME = 0.02  # seconds, of the bottleneck that is shared with TCP
SENDERS, RECEIVERS = 1, 2  # the subnets on either side of it

Seconds = Annotated[float, typer.Option("--seconds", "-t", min=1, help="After the warm-up.")]
Inside = Annotated[bool, typer.Option(hidden=True)]


@dataclass(frozen=True)
class Case:
    """A transfer over a link with a queue of one round trip.

    Attributes:
        busy: The seconds that another task takes of each turn of the sender's loop.
        stock_loop: Whether that loop is asyncio's own, which notices events later than uvloop.
    """

    round_trip: float
    size: int = BULK
    busy: float = 0.0
    stock_loop: bool = False
    faults: dict[str, float] = field(default_factory=dict)
    settings: dict[str, int] = field(default_factory=dict)


CASES = {
    "clean": Case(0.02),
    "busy-loop": Case(0.02, busy=0.01),
    "busy-asyncio": Case(0.02, size=MIB, busy=0.01, stock_loop=True),
    "reordering": Case(0.02, faults={"reorder": 0.01, "reorder_delay": 0.006}),
    "small-buffer": Case(0.1, settings={"socket_buffer": 212_992}),
    "1m-messages": Case(0.1, size=MIB),
}

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.command()
def shares(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(CASES)}.")] = None,
    seconds: Seconds = 5,
    inside: Inside = False,
) -> None:
    """Measure the share of 100 Mbit/s that a transfer gets on long and disordered paths."""
    for name in sorted(set(cases or ()) - CASES.keys()):
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(CASES)}")
    if not inside:
        _start_again_in("ethernet")
    print("case          round trip (ms)  share of the link")
    found = []
    for name in cases or CASES:
        found.append(uvloop.run(_share_of(CASES[name], seconds)))
        print(f"{name:13} {CASES[name].round_trip * 1e3:15.0f} {found[-1]:18.0%}", flush=True)
    raise typer.Exit(0 if min(found) >= LEAST_SHARE else 1)


@app.command()
def rival(seconds: Seconds = 20, inside: Inside = False) -> None:
    """Share one `tc tbf` bottleneck of 100 Mbit/s with the kernel's CUBIC."""
    if not inside:
        os.environ["AIOUCX_INSECURE"] = "yes"  # two hosts, and in the clear as their rival is
        _start_again_in("router")
    with namespace("ethernet") as left, namespace("ethernet") as right:
        _wire(left, SENDERS)
        _wire(right, RECEIVERS)
        shaper = f"tbf rate {BOTTLENECK_RATE * 8:.0f}bit burst 16kb latency {QUEUE_TIME}s"
        _shell([], f"tc qdisc add dev to{RECEIVERS} root {shaper}")
        ours, theirs = uvloop.run(_race_cubic(holder(left), holder(right), seconds))
    print("stack   Mbit/s  share")
    for name, rate in ("aioucx", ours), ("tcp", theirs):
        print(f"{name:6} {rate * 8e-6:7.1f} {rate / (ours + theirs):6.0%}")
    raise typer.Exit(0 if FAIR_SHARES[0] <= ours / (ours + theirs) <= FAIR_SHARES[1] else 1)


def _start_again_in(path: str) -> NoReturn:
    command = [sys.executable, "-m", "bench.paths", *sys.argv[1:], "--inside"]
    try:
        with namespace(path) as enter:
            sys.exit(subprocess.run([*enter, *command]).returncode)
    except NamespaceError as error:
        sys.exit(str(error))


def _shell(enter: list[str], *commands: str) -> None:
    subprocess.run([*enter, "sh", "-c", " && ".join(commands)], env=ENVIRONMENT, check=True)


def _wire(side: list[str], net: int) -> None:
    """Connect a namespace to the router. TCP would keep a queue on its own host from filling."""
    _shell(
        [],
        f"ip link add to{net} up type veth peer name eth0 netns {holder(side)}",
        f"ip address add 10.0.{net}.1/24 dev to{net}",
    )
    _shell(
        side,
        "ip link set eth0 up gso_max_segs 1",
        f"ip address add 10.0.{net}.2/24 dev eth0",
        f"ip route add default via 10.0.{net}.1",
    )


async def _share_of(case: Case, seconds: float) -> float:
    link = {"delay": case.round_trip / 2, "queue": int(BOTTLENECK_RATE * case.round_trip)}
    async with child_processes() as children:
        receiver = await _start(children, receive, host=HOST, **case.settings)
        port = await receiver.receive()
        async with Relay(HOST, port, bandwidth=BOTTLENECK_RATE, **link | case.faults) as relay:
            load = {"size": case.size, "busy": case.busy, **case.settings}
            job = send_on_stock_loop if case.stock_loop else send
            sender = await _start(children, job, host=HOST, port=relay.port, **load)
            await sender.receive()
            return (await _rates([receiver], seconds))[0] / BOTTLENECK_RATE


async def _race_cubic(left: int, right: int, seconds: float) -> list[float]:
    async with child_processes() as children:
        where = {"side": right, "host": f"10.0.{RECEIVERS}.2"}
        receivers = [await _start(children, job, **where) for job in (receive, receive_tcp)]
        where["side"] = left
        senders = [
            await _start(children, job, port=await receiver.receive(), **where)
            for job, receiver in zip((send, send_tcp), receivers, strict=True)
        ]
        for sender in senders:
            await sender.receive()
        return await _rates(receivers, seconds)


async def _rates(receivers: list[Pipe], seconds: float) -> list[float]:
    """The bytes a second that each takes in, after the warm-up."""
    readings = []
    for wait in WARM_UP, seconds:
        await asyncio.sleep(wait)
        for receiver in receivers:
            receiver.send("read")
        readings.append([await receiver.receive() for receiver in receivers])
    return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in zip(*readings, strict=True)]


async def _start(children: Children, job: Callable[..., Awaitable[None]], **arguments: Any) -> Pipe:
    from bench import paths  # by its real name, not as `__main__`, for the child to import

    return await children.start(job.__name__, getattr(paths, job.__name__), **arguments)


async def _report(parent: Pipe, received: Callable[[], int]) -> None:
    while True:
        await parent.receive()
        parent.send((time.monotonic(), received()))


async def receive(parent: Pipe, host: str, side: int = 0, **settings: int) -> None:
    async def read(endpoint: aioucx.Endpoint) -> None:
        buffer = bytearray(BULK)
        while True:
            await endpoint.recv_into(buffer)

    _enter(side)
    async with await aioucx.listen(read, host, config=_config(side, settings)) as listener:
        parent.send(listener.port)
        await _report(parent, lambda: listener.worker.stats().bytes_received)


async def send(
    parent: Pipe,
    host: str,
    port: int,
    size: int = BULK,
    busy: float = 0.0,
    side: int = 0,
    **settings: int,
) -> None:
    def hog() -> None:
        time.sleep(busy)  # blocks the loop as work would, and leaves the core to the others
        asyncio.get_running_loop().call_soon(hog)

    _enter(side)
    async with await aioucx.connect(host, port, config=_config(side, settings)) as endpoint:
        parent.send("connected")
        if busy:
            hog()
        message = payload(size)
        while True:
            await endpoint.send(message)


async def send_on_stock_loop(parent: Pipe, **arguments: Any) -> None:
    """The child's own loop is uvloop, so this one gets a thread."""
    loop = asyncio.get_running_loop()
    relayed: Any = SimpleNamespace(send=partial(loop.call_soon_threadsafe, parent.send))
    work = send(relayed, **arguments)
    threading.Thread(target=asyncio.run, args=(work,), daemon=True).start()
    await asyncio.Future()


async def receive_tcp(parent: Pipe, host: str, side: int) -> None:
    async def read(reader: asyncio.StreamReader, _: asyncio.StreamWriter) -> None:
        nonlocal received
        while data := await reader.read(MIB):
            received += len(data)

    _enter(side)
    received = 0
    async with await asyncio.start_server(read, host) as server:
        parent.send(server.sockets[0].getsockname()[1])
        await _report(parent, lambda: received)


async def send_tcp(parent: Pipe, host: str, port: int, side: int) -> None:
    _enter(side)
    with socket.socket() as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
        sock.connect((host, port))
        sock.setblocking(False)
        parent.send("connected")
        message = payload(BULK)
        while True:
            await asyncio.get_running_loop().sock_sendall(sock, message)


def _config(side: int, settings: dict[str, int]) -> aioucx.Config:
    """The two sides of the router are other hosts to each other, and talk without TLS."""
    return aioucx.Config(insecure=bool(side), **settings)


def _enter(side: int) -> None:
    """Join the network namespace of the process with this id, if there is one."""
    if side:
        with open(f"/proc/{side}/ns/net") as net:
            if ctypes.CDLL(None, use_errno=True).setns(net.fileno(), 0):
                raise OSError(ctypes.get_errno(), "cannot enter a side's namespace")


if __name__ == "__main__":
    app()
