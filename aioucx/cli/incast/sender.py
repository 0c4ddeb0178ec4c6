"""A sender's process. It serves one receiver after another, until its parent ends it."""

import asyncio
import logging
import time
from typing import Any

import aioucx
from aioucx.cli.children import Pipe
from aioucx.cli.incast.load import HOST


async def send(parent: Pipe, settings: dict[str, Any], endpoints: int, size: int) -> None:
    """For each port that the parent names: connect, flood from "go" to "stop", and report."""
    logging.getLogger("aioucx").setLevel(logging.ERROR)  # a flood ends by losing what is unsent
    config, data = aioucx.Config(**settings), bytes(size)
    while True:
        port = await parent.receive()
        worker = aioucx.Worker(HOST, config=config)
        connected = [await worker.connect(HOST, port) for _ in range(endpoints)]
        parent.send("connected")
        await parent.receive()
        floods = [asyncio.create_task(_flood(endpoint, data)) for endpoint in connected]
        # A flood's error waits for "stop", so that it cannot mask the receiver's death.
        await parent.receive()
        for flood in floods:
            flood.cancel()
        for outcome in await asyncio.gather(*floods, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        parent.send(worker.stats().retransmits)
        worker.abort()


async def _flood(endpoint: aioucx.Endpoint, data: bytes) -> None:
    while True:
        # The tag carries the time, as an empty message has no other place for it.
        await endpoint.send(data, tag=time.monotonic_ns())
