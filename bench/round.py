"""Plays one round in freshly forked processes: a server, its clients, and perhaps a relay."""

import asyncio
import ctypes
import importlib
import json
import math
import multiprocessing
import os
import resource
import signal
import ssl
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Barrier
from typing import Any

import uvloop

from bench.job import ROUND_GRACE, Job, Sample
from bench.patterns.base import SMALL, Pattern, p99
from bench.stacks.base import HOST, BaseStack, Link
from bench.ticker import Ticker

_FORK = multiprocessing.get_context("fork")
_GIGABYTE = 1e9
_LARGEST_HEAP_BLOCK = 31 << 20  # just under glibc's ceiling for its mmap threshold
WARM_UP_SHARE = 0.2
_WAVE = 50  # connects at once, which every stack's default backlog holds

_Role = Callable[[Connection], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Span:
    """What one client did while it was timed, and the CPU time that this took."""

    start: float
    stop: float
    messages: int
    own_cpu: float
    server_cpu: float
    p99: float | None


class _Cast(ExitStack):
    """A round's processes. Each plays a role, reports through a pipe, and is killed on exit."""

    def __init__(self, lifetime: float, one_core: bool) -> None:
        super().__init__()
        self._one_core = one_core
        self._lifetime = math.ceil(lifetime)
        self._processes: dict[Connection, multiprocessing.process.BaseProcess] = {}

    def start(self, name: str, role: _Role) -> Connection:
        ours, theirs = map(self.enter_context, _FORK.Pipe())
        process = self._processes[ours] = _FORK.Process(
            target=self._play, args=(role, theirs), name=name
        )
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return ours

    def pid(self, pipe: Connection) -> int:
        return self._processes[pipe].pid or 0

    def hear(self, pipe: Connection) -> Any:
        """The next report on a pipe, unless some process dies first."""
        living = {process.sentinel: process for process in self._processes.values()}
        ready = wait([pipe, *living])
        for sentinel, process in living.items():
            if sentinel in ready:
                process.join()
                if process.exitcode == -signal.SIGALRM:
                    raise TimeoutError(f"the round took over {self._lifetime} s")
                raise ChildProcessError(f"the {process.name} ended with {process.exitcode}")
        return json.loads(pipe.recv_bytes())

    def ask(self, pipe: Connection, *arguments: float) -> Any:
        _tell(pipe, arguments)
        return self.hear(pipe)

    def _play(self, role: _Role, pipe: Connection) -> None:
        signal.alarm(self._lifetime)  # ends a hang, and an orphan
        if self._one_core:
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        # Once glibc has freed a large block, it reuses such blocks instead of mapping fresh pages.
        # A long-running program soon gets there, and streams are three times faster for it.
        bytes(_LARGEST_HEAP_BLOCK)
        uvloop.run(role(pipe))


def play(stack: BaseStack, job: Job) -> Sample:
    """Run a round and return its figures."""
    stack.server_context, stack.client_context = _contexts() if job.tls else (None, None)
    with _Cast(2 * job.seconds + ROUND_GRACE, job.one_core) as cast:
        server = cast.start("server", partial(_server, stack, job))
        ports = cast.hear(server)
        if job.relay:
            relay = cast.start("relay", partial(_relay, ports[0], job.relay))
            ports = [cast.hear(relay)] * len(ports)
        client = partial(_client, stack, job, _FORK.Barrier(job.clients), cast.pid(server))
        shares = [ports[number :: job.clients] for number in range(job.clients)]
        clients = [cast.start("client", partial(client, share)) for share in shares]
        spans = [Span(**cast.hear(pipe)) for pipe in clients]
        sample = figures(job, spans)
        if job.ticker:
            window = spans[0].start, spans[0].stop
            sample["lateness"] = max(cast.ask(pipe, *window) for pipe in (server, *clients))
        if job.relay:
            sample["loss"] = cast.ask(relay)
        return sample


def _contexts() -> tuple[ssl.SSLContext, ssl.SSLContext]:
    authority = importlib.import_module("trustme").CA()
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert(HOST).configure_cert(server)
    authority.configure_trust(client)
    return server, client


def figures(job: Job, spans: list[Span]) -> Sample:
    """A round's figures, from what its clients did."""
    seconds = max(span.stop for span in spans) - min(span.start for span in spans)
    messages = sum(span.messages for span in spans)
    cpu = sum(span.own_cpu for span in spans) + max(span.server_cpu for span in spans)
    sample = {"cpu_per_message": cpu / messages, "rate": messages / seconds}
    if job.pattern == "paced":
        sample["per_cpu_second"] = messages / cpu
    elif job.pattern in ("pingpong", "blocking"):
        sample["round_trip"] = seconds * job.connections / messages
    elif job.pattern not in ("burst", "calls", "stalled_calls", "fan_out"):
        sample["bandwidth"] = messages * job.size / seconds
        sample["cpu_per_gb"] = cpu / (messages * job.size / _GIGABYTE)
    if spans[0].p99 is not None:
        sample["p99"] = spans[0].p99
    if len(spans) > 1:
        rates = [span.messages / (span.stop - span.start) for span in spans]
        sample["fairness"] = sum(rates) ** 2 / (len(rates) * sum(rate**2 for rate in rates))
    return sample


def _pattern(job: Job) -> Pattern:
    return importlib.import_module(f"bench.patterns.{job.pattern}")


async def _server(stack: BaseStack, job: Job, pipe: Connection) -> None:
    pattern = _pattern(job)

    async def serve(link: Link) -> None:
        await link.receiver(len(SMALL))()
        await link.sender(SMALL)()
        await pattern.serve(job, link)

    lateness = Ticker().lateness if job.ticker else None
    if hasattr(pattern, "listen"):
        _tell(pipe, await pattern.listen(stack, job))
    else:
        _tell(pipe, await stack.listen(serve, job.clients * job.connections))
    await _linger(pipe, lateness)


async def _client(
    stack: BaseStack,
    job: Job,
    barrier: Barrier,
    server_pid: int,
    ports: list[int],
    pipe: Connection,
) -> None:
    server_clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(server_pid, ctypes.byref(server_clock)):
        raise OSError(error, os.strerror(error))

    def cpu() -> tuple[float, float]:
        return time.process_time(), time.clock_gettime(server_clock.value)

    lateness = Ticker().lateness if job.ticker else None
    if hasattr(pattern := _pattern(job), "connect"):
        offer = await pattern.connect(stack, job, ports)
    else:
        offer = await pattern.prepare(job, await _connect(stack, ports))
    if job.clients > 1:
        await asyncio.to_thread(barrier.wait)
    if job.warm_up:
        await offer(job.seconds * WARM_UP_SHARE)
    own_before, server_before = cpu()
    tally = await offer(job.seconds)
    own, server = cpu()
    span = Span(
        start=tally.start,
        stop=tally.stop,
        messages=tally.messages,
        own_cpu=own - own_before,
        server_cpu=server - server_before,
        p99=p99(tally.round_trips) if tally.round_trips else None,
    )
    _tell(pipe, asdict(span))
    await _linger(pipe, lateness)


async def _connect(stack: BaseStack, ports: list[int]) -> list[Link]:
    """A link for each port. Some stacks connect lazily, so each has exchanged a greeting."""
    connect = stack.connect if len(ports) == 1 else stack.connect_shared

    async def greeted(port: int) -> Link:
        link = await connect(port)
        await link.sender(SMALL)()
        await link.receiver(len(SMALL))()
        return link

    links: list[Link] = []
    while wave := ports[len(links) : len(links) + _WAVE]:
        links += await asyncio.gather(*map(greeted, wave))
    return links


async def _relay(port: int, faults: dict[str, Any], pipe: Connection) -> None:
    # Imported here, because ucxx's interpreter runs this module and may lack aioucx.
    from aioucx.testing import Direction, Relay

    def loss() -> float:
        stats = relay.stats(Direction.TO_SERVER)
        return stats.overflowed / stats.received

    async with Relay(HOST, port, **faults) as relay:
        _tell(pipe, relay.port)
        await _linger(pipe, loss)


async def _linger(pipe: Connection, answer: Callable[..., float] | None) -> None:
    """Keep the loop running until the process is killed, and answer the runner's questions."""
    loop = asyncio.get_running_loop()
    if answer is not None:
        loop.add_reader(pipe.fileno(), lambda: _tell(pipe, answer(*json.loads(pipe.recv_bytes()))))
    await loop.create_future()


def _tell(pipe: Connection, report: object) -> None:
    pipe.send_bytes(json.dumps(report).encode())
