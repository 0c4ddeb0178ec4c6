"""Plays one round in freshly forked processes: a server, its clients, and perhaps a relay."""

import asyncio
import ctypes
import json
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Barrier
from typing import Any

import uvloop

from bench import patterns
from bench.job import ROUND_GRACE, Job, Sample
from bench.patterns import Span, Ticker
from bench.stacks.base import HOST, BaseStack

_FORK = multiprocessing.get_context("fork")
_GIGABYTE = 1e9
_LARGEST_HEAP_BLOCK = 31 << 20  # just under glibc's ceiling for its mmap threshold

_Role = Callable[[Connection], Coroutine[Any, Any, None]]


class _Cast(ExitStack):
    """A round's processes. Each plays a role, reports through a pipe, and is killed on exit."""

    def __init__(self, lifetime: float) -> None:
        super().__init__()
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
        # Once glibc has freed a large block, it reuses such blocks instead of mapping fresh pages.
        # A long-running program soon gets there, and streams are three times faster for it.
        bytes(_LARGEST_HEAP_BLOCK)
        uvloop.run(role(pipe))


def play(stack: BaseStack, job: Job) -> Sample:
    """Run a round and return its figures."""
    with _Cast(2 * job.seconds + ROUND_GRACE) as cast:
        server = cast.start("server", partial(_server, stack, job))
        ports = cast.hear(server)
        if job.relay:
            relay = cast.start("relay", partial(_relay, ports[0], job.relay))
            ports = [cast.hear(relay)] * job.clients
        client = partial(_client, stack, job, _FORK.Barrier(job.clients), cast.pid(server))
        clients = [cast.start("client", partial(client, port)) for port in ports]
        spans = [Span(**cast.hear(pipe)) for pipe in clients]
        sample = _figures(job, spans)
        if job.ticker:
            window = spans[0].start, spans[0].stop
            sample["lateness"] = max(cast.ask(pipe, *window) for pipe in (server, *clients))
        if job.relay:
            sample["loss"] = cast.ask(relay)
        return sample


def _figures(job: Job, spans: list[Span]) -> Sample:
    seconds = max(span.stop for span in spans) - min(span.start for span in spans)
    messages = sum(span.messages for span in spans)
    cpu = sum(span.own_cpu for span in spans) + max(span.server_cpu for span in spans)
    sample = {"cpu_per_message": cpu / messages}
    if job.pattern == "pingpong":
        sample["round_trip"] = seconds / messages
    else:
        sample["rate"] = messages / seconds
        sample["bandwidth"] = messages * job.size / seconds
        sample["cpu_per_gb"] = cpu / (messages * job.size / _GIGABYTE)
    if spans[0].p99 is not None:
        sample["p99"] = spans[0].p99
    if len(spans) > 1:
        rates = [span.messages / (span.stop - span.start) for span in spans]
        sample["fairness"] = sum(rates) ** 2 / (len(rates) * sum(rate**2 for rate in rates))
    return sample


async def _server(stack: BaseStack, job: Job, pipe: Connection) -> None:
    lateness = Ticker().lateness if job.ticker else None
    _tell(pipe, await stack.listen(partial(patterns.serve, job), job.clients))
    await _linger(pipe, lateness)


async def _client(
    stack: BaseStack, job: Job, barrier: Barrier, server_pid: int, port: int, pipe: Connection
) -> None:
    server_clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(server_pid, ctypes.byref(server_clock)):
        raise OSError(error, os.strerror(error))

    def cpu() -> tuple[float, float]:
        return time.process_time(), time.clock_gettime(server_clock.value)

    lateness = Ticker().lateness if job.ticker else None
    link = await stack.connect(port)
    if job.clients > 1:
        await asyncio.to_thread(barrier.wait)
    _tell(pipe, asdict(await patterns.drive(job, link, cpu)))
    await _linger(pipe, lateness)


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
