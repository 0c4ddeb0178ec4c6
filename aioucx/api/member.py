"""An endpoint as its worker and listener see it, and how they close many at once."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic

from aioucx.api.active import ActiveMessages
from aioucx.api.conduit import Conduit
from aioucx.api.endpoint import Endpoint
from aioucx.api.runtime import GRACE, Runtime


@dataclass(frozen=True, eq=False, slots=True)
class Member:
    endpoint: Endpoint
    conduit: Conduit
    active: ActiveMessages

    @property
    def is_spent(self) -> bool:
        connection = self.conduit.connection
        return connection.ended and not connection.session.receiver.has_unread


async def close_all(
    runtime: Runtime,
    members: Collection[Member],
    tasks: Collection[asyncio.Task[None]],
    hurry: bool,
) -> None:
    """Close endpoints side by side, and join the tasks that serve them. A loss is only logged.

    Endpoints that have ended already keep their unread messages until those tasks are done.
    """
    members = list(members)
    try:
        deadline = monotonic() + GRACE if hurry else math.inf
        for member in members:
            if not member.conduit.connection.peer_has_ended:
                member.conduit.connection.close(deadline)
        for member in members:
            await member.conduit.wait_ended()
        await _join(runtime, set(tasks) - {asyncio.current_task()}, hurry)
    finally:
        for member in members:
            member.conduit.abort()
        running = set(tasks) - {asyncio.current_task()}
        for task in running:
            task.cancel()
    if running:
        await asyncio.wait(running)


async def _join(runtime: Runtime, tasks: set[asyncio.Task[None]], hurry: bool) -> None:
    """Wait for handlers, for as long as they keep reading messages."""
    pool = runtime.engine.context.pool
    while tasks:
        unread = pool.queued
        _, tasks = await asyncio.wait(tasks, timeout=GRACE)
        if tasks and (hurry or pool.queued >= unread):
            runtime.log("warning", "cancelling handlers that outlast the close", count=len(tasks))
            break
