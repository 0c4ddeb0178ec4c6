"""Ping-pongs over several endpoints that differ only in their settings."""

import asyncio
import contextlib
import dataclasses
import mmap
import statistics
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import aioucx
from aioucx.cli.children import LOOPBACK, Pipe, child_processes
from aioucx.config import changed

_WARMUP_PINGS = 3  # the endpoint's credit has to grow to the size first
_MIN_PINGS = 7
_SAMPLE_SECONDS = 0.01


def forced_configs(config: aioucx.Config) -> list[aioucx.Config]:
    """The settings that force eager, and those that force rendezvous."""
    return [changed(config, rndv_thresh=threshold) for threshold in ("inf", 0)]


def eager_sizes(forced_eager: aioucx.Endpoint) -> list[int]:
    """Each power of two that can go eagerly: beyond them, there is nothing to choose."""
    largest = forced_eager.protocol_table()[-1].start - 1
    return [1 << power for power in range(largest.bit_length())]


async def serve_echo(
    host: str,
    ports: Sequence[int],
    configs: Sequence[aioucx.Config],
    listening: Callable[[list[int]], None],
) -> None:
    """Echo for one client, on one port for each config."""
    async with contextlib.AsyncExitStack() as stack:
        listeners = [
            await stack.enter_async_context(await aioucx.listen(None, host, port, config=config))
            for port, config in zip(ports, configs, strict=True)
        ]
        listening([listener.port for listener in listeners])
        await asyncio.gather(*map(_echo, listeners))


async def _echo(listener: aioucx.Listener) -> None:
    # Any eager message fits the budget, and a mapping costs only the pages that are used.
    buffer = mmap.mmap(-1, listener.worker.config.recv_budget, flags=mmap.MAP_PRIVATE)
    async with await listener.accept() as endpoint:
        with contextlib.suppress(aioucx.EndpointClosedError):
            while True:
                await endpoint.send((await endpoint.recv_into(buffer)).data)


async def echo_for_parent(parent: Pipe, settings: list[dict[str, Any]]) -> None:
    """The job of the child process: tell the parent some free ports, and echo there."""
    configs = [aioucx.Config(**each) for each in settings]
    with contextlib.suppress(aioucx.PeerLostError):  # the parent has failed, and says why itself
        await serve_echo(LOOPBACK, [0] * len(configs), configs, parent.send)


@contextlib.asynccontextmanager
async def echo_endpoints(
    configs: Sequence[aioucx.Config], host: str | None = None, ports: Sequence[int] = ()
) -> AsyncIterator[list[aioucx.Endpoint]]:
    """An endpoint for each config, to `serve_echo` on the host or else in a child process."""
    async with contextlib.AsyncExitStack() as stack:
        if host is None:
            children = await stack.enter_async_context(child_processes())
            settings = [dataclasses.asdict(config) for config in configs]
            server = await children.start("the server", echo_for_parent, settings=settings)
            host, ports = LOOPBACK, await server.receive()
        yield [
            await stack.enter_async_context(await aioucx.connect(host, port, config=config))
            for port, config in zip(ports, configs, strict=True)
        ]


async def measure(
    endpoints: Sequence[aioucx.Endpoint],
    sizes: Sequence[int],
    rounds: int,
    round_done: Callable[[], None] = lambda: None,
) -> list[dict[int, list[float]]]:
    """For each endpoint and size, the one-way time in each round.

    The endpoints take turns within a round, so that a busy moment slows them all alike.
    """
    data, buffer = memoryview(b"\xa5" * max(sizes)), bytearray(max(sizes))
    times: list[dict[int, list[float]]] = [{size: [] for size in sizes} for _ in endpoints]
    for _ in range(rounds):
        for size in sizes:
            for endpoint, its_times in zip(endpoints, times, strict=True):
                its_times[size].append(await _one_way_time(endpoint, data[:size], buffer))
        round_done()
    return times


async def _one_way_time(endpoint: aioucx.Endpoint, data: memoryview, buffer: bytearray) -> float:
    round_trips: list[float] = []
    deadline = time.perf_counter() + _SAMPLE_SECONDS
    while (started := time.perf_counter()) < deadline or (
        len(round_trips) < _WARMUP_PINGS + _MIN_PINGS
    ):
        await endpoint.send(data)
        await endpoint.recv_into(buffer)
        round_trips.append(time.perf_counter() - started)
    return statistics.median(round_trips[_WARMUP_PINGS:]) / 2
