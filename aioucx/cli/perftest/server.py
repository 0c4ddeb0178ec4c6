"""The server's process: on its own, or as the child of `-l`."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import aioucx
from aioucx.cli.children import LOOPBACK, Pipe
from aioucx.cli.errors import CommandError
from aioucx.cli.perftest.session import serve


def pin_to(cpus: Sequence[int]) -> None:
    """Keep this process on those CPUs, if any are named."""
    if not cpus:
        return
    try:
        os.sched_setaffinity(0, cpus)
    except (AttributeError, OSError, OverflowError) as error:  # macOS lacks the call
        raise CommandError(f"cannot run on CPU {','.join(map(str, cpus))}: {error}") from None


async def serve_one_client(
    host: str, port: int, config: aioucx.Config, listening: Callable[[int], None]
) -> None:
    """Wait for a client, turn others away, and run its tests."""
    async with aioucx.Worker(host, port, config=config) as worker:
        listener = worker.listen()
        listening(worker.port)
        async with await listener.accept() as endpoint:
            listener.close()
            await serve(endpoint)


async def serve_parent(parent: Pipe, settings: dict[str, Any], cpus: list[int]) -> None:
    """The job of the child process: tell the parent a free port, and serve it there."""
    pin_to(cpus)
    with contextlib.suppress(aioucx.PeerLostError):  # the parent has failed, and says why itself
        await serve_one_client(LOOPBACK, 0, aioucx.Config(**settings), parent.send)
