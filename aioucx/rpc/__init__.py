"""Remote calls and streams, by name. Arguments and results travel as `send_obj` carries them."""

from aioucx.rpc import sync as sync
from aioucx.rpc.calls import Call, caller, context
from aioucx.rpc.client import Client, View
from aioucx.rpc.errors import RemoteError, UnknownMethodError
from aioucx.rpc.monitoring import MethodStats, RunningCall, Snapshot, Stats
from aioucx.rpc.server import Server, serve

__all__ = [
    "Call",
    "Client",
    "MethodStats",
    "RemoteError",
    "RunningCall",
    "Server",
    "Snapshot",
    "Stats",
    "UnknownMethodError",
    "View",
    "caller",
    "context",
    "serve",
]
