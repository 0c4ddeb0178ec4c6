"""The receiver's process. Each mode gets a new one, so that its memory is its own."""

import asyncio
import contextlib
import dataclasses
import time
from collections import Counter
from typing import Any

import psutil

import aioucx
from aioucx.cli.children import LOOPBACK, Pipe
from aioucx.cli.incast.load import Load
from aioucx.cli.incast.results import Latencies, Result, Sample, jain_index

SAMPLE_INTERVAL = 0.1  # seconds
TIMER_RESOLUTION = 0.001  # seconds; uvloop would spin through a shorter sleep


async def receive(parent: Pipe, settings: dict[str, Any], load: dict[str, Any]) -> None:
    """Name a port. At "go", say when the stall ends, and send samples and then the result."""
    async with aioucx.Worker(LOOPBACK, config=aioucx.Config(**settings)) as worker:
        reader = _Reader(worker, Load(**load))
        worker.listen(auto_accept=True)
        parent.send(worker.port)
        await parent.receive()
        result = await reader.run(parent)
        parent.send({"result": dataclasses.asdict(result)})
        await parent.receive()
        # The senders have stopped. They can close once what they sent has been taken.
        async for _ in worker.messages(peers=len(result.endpoint_messages)):
            pass
    parent.send("closed")


class _Reader:
    """Reads from all endpoints at the load's pace, and keeps the score."""

    def __init__(self, worker: aioucx.Worker, load: Load) -> None:
        self._worker = worker
        self._load = load
        self._buffer = bytearray(b"\xff") * load.size  # written to, so that it is resident now
        self._counts: Counter[aioucx.Endpoint] = Counter()
        self._latencies = Latencies()
        self._process = psutil.Process()
        self._idle_memory = self._peak_memory = self._process.memory_info().rss

    async def run(self, parent: Pipe) -> Result:
        started = time.monotonic()
        parent.send(started + self._load.stall)
        if self._load.stall_mode == "frozen":
            self._send_sample(parent, started)
            time.sleep(self._load.stall)
        sampler = asyncio.create_task(self._send_samples(parent, started))
        await asyncio.sleep(started + self._load.stall - time.monotonic())
        reading_since = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._load.duration):
                await self._read(reading_since)
        sampler.cancel()
        return self._result(time.monotonic() - reading_since)

    async def _read(self, due: float) -> None:
        worker, pace = self._worker, self._load.pace
        while True:
            message = await worker.recv_into(self._buffer)
            self._latencies.add(time.monotonic_ns() - message.tag)
            self._counts[message.endpoint] += 1
            if pace:
                due += 1 / pace
                if (early := due - time.monotonic()) > 0:
                    await asyncio.sleep(max(early, TIMER_RESOLUTION))

    async def _send_samples(self, parent: Pipe, started: float) -> None:
        while True:
            self._send_sample(parent, started)
            await asyncio.sleep(SAMPLE_INTERVAL)

    def _send_sample(self, parent: Pipe, started: float) -> None:
        stats = self._observe()
        sample = Sample(
            time.monotonic() - started, stats.unexpected_bytes, stats.rnr_naks, self._counts.total()
        )
        parent.send({"sample": dataclasses.asdict(sample)})

    def _observe(self) -> aioucx.Stats:
        self._peak_memory = max(self._peak_memory, self._process.memory_info().rss)
        return self._worker.stats()

    def _result(self, seconds: float) -> Result:
        stats = self._observe()
        counts = [self._counts[endpoint] for endpoint in self._worker.endpoints]
        rate = self._counts.total() / seconds
        return Result(
            mode=self._worker.config.flow_control,
            goodput=rate * self._load.size,
            message_rate=rate,
            sent_in_stall=0,  # the senders know
            rnr_naks=stats.rnr_naks,
            retransmits=stats.retransmits,
            kernel_drops=stats.socket_drops,
            peak_queued_bytes=stats.unexpected_peak,
            peak_memory_growth=self._peak_memory - self._idle_memory,
            latency_median=self._latencies.quantile(0.5),
            latency_p99=self._latencies.quantile(0.99),
            fairness=jain_index(counts),
            endpoint_messages=counts,
        )
