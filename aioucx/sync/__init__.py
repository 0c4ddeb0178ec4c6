"""The blocking API, for programs without an event loop. It talks to asyncio peers too.

Any thread may make these calls. Each call that waits takes `timeout=`, in seconds or as text such
as `"50ms"`. When that runs out it raises `TimeoutError`, and counts as cancelled. A call that
Ctrl-C interrupts counts as cancelled too.
"""

from aioucx.group.blocking import Group, join
from aioucx.sync.endpoint import Endpoint
from aioucx.sync.listener import Listener
from aioucx.sync.message import Message, Probe
from aioucx.sync.worker import Worker, connect, listen

__all__ = [
    "Endpoint",
    "Group",
    "Listener",
    "Message",
    "Probe",
    "Worker",
    "connect",
    "join",
    "listen",
]
