"""The blocking API, for programs without an event loop. It talks to asyncio peers too.

Its calls do what their namesakes in `aioucx` do, and any thread may make them. One that waits
takes `timeout=`, in seconds or as text such as `"50ms"`. When that runs out it raises
`TimeoutError`, and counts as cancelled. So does a call that Ctrl-C ends while it waits.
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
