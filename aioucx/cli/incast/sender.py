"""A sender's process. It serves one receiver after another, until its parent ends it."""

import asyncio
import time
from typing import Any

import aioucx
from aioucx.cli.children import LOOPBACK, Pipe


async def send(parent: Pipe, settings: dict[str, Any], endpoints: int, size: int) -> None:
    """For each port that the parent names: connect, flood until "stop", report, and close."""
    config, data = aioucx.Config(**settings), bytes(size)
    while True:
        port = await parent.receive()
        async with aioucx.Worker(LOOPBACK, config=config) as worker:
            connected = [await worker.connect(LOOPBACK, port) for _ in range(endpoints)]
            parent.send("connected")
            flood = _Flood(data, stall_end=await parent.receive())
            tasks = [asyncio.create_task(flood.run(endpoint)) for endpoint in connected]
            # A flood's error waits for "stop", so that it cannot mask the receiver's death.
            await parent.receive()
            for task in tasks:
                task.cancel()
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(outcome, Exception):
                    raise outcome
            parent.send([worker.stats().retransmits, flood.sent_in_stall])


class _Flood:
    """Sends without a pause, and counts the sends that return before the stall ends."""

    def __init__(self, data: bytes, stall_end: float) -> None:
        self.sent_in_stall = 0
        self._data = data
        self._stall_end = stall_end  # by `time.monotonic`, which all processes share

    async def run(self, endpoint: aioucx.Endpoint) -> None:
        while True:
            # The tag carries the time, as an empty message has no other place for it.
            await endpoint.send(self._data, tag=time.monotonic_ns())
            if time.monotonic() < self._stall_end:
                self.sent_in_stall += 1
