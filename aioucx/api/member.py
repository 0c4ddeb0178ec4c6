"""An endpoint as its worker and listener see it, and how they close many at once."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic

from aioucx.api.active import ActiveMessages
from aioucx.api.conduit import Conduit
from aioucx.api.endpoint import Endpoint
from aioucx.api.runtime import GRACE


@dataclass(frozen=True, eq=False, slots=True)
class Member:
    endpoint: Endpoint
    conduit: Conduit
    active: ActiveMessages


async def close_all(
    members: Collection[Member], tasks: Collection[asyncio.Task[None]], hurry: bool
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
        if running := set(tasks) - {asyncio.current_task()}:
            await asyncio.wait(running, timeout=GRACE)
    finally:
        for member in members:
            member.conduit.abort()
        running = set(tasks) - {asyncio.current_task()}
        for task in running:
            task.cancel()
    if running:
        await asyncio.wait(running)
