"""UCX's messaging model for asyncio, over UDP.

The names here are public, and so are the modules `rpc`, `pubsub`, `objects`, `testing` and
`integrations`. Every other module is internal, and may change in any release.
"""

from aioucx.aio.active import ActiveMessage
from aioucx.aio.endpoint import Endpoint
from aioucx.aio.listener import Listener
from aioucx.aio.probe import Probe
from aioucx.aio.shortcuts import connect, listen
from aioucx.aio.worker import Worker
from aioucx.base.message import Message
from aioucx.base.rma import Region
from aioucx.config import Config
from aioucx.errors import (
    ConfigError,
    ConnectError,
    DecodeError,
    EndpointClosedError,
    EndpointResetError,
    Error,
    ForkedError,
    PeerLostError,
    PeerTimeoutError,
    RemoteAccessError,
    TlsRefusedError,
    TruncatedError,
    UnsupportedError,
    WithdrawnError,
)
from aioucx.group.aio import Group, join
from aioucx.inspection import EndpointSnapshot, UnreadMessages, WaitingCall, WorkerSnapshot
from aioucx.net.udp import SocketFeatures
from aioucx.protocol.selection import ProtocolRange
from aioucx.stats import Stats
from aioucx.wire.codec import COMPILED

__all__ = [
    "COMPILED",
    "ActiveMessage",
    "Config",
    "ConfigError",
    "ConnectError",
    "DecodeError",
    "Endpoint",
    "EndpointClosedError",
    "EndpointResetError",
    "EndpointSnapshot",
    "Error",
    "ForkedError",
    "Group",
    "Listener",
    "Message",
    "PeerLostError",
    "PeerTimeoutError",
    "Probe",
    "ProtocolRange",
    "Region",
    "RemoteAccessError",
    "SocketFeatures",
    "Stats",
    "TlsRefusedError",
    "TruncatedError",
    "UnreadMessages",
    "UnsupportedError",
    "WaitingCall",
    "WithdrawnError",
    "Worker",
    "WorkerSnapshot",
    "connect",
    "join",
    "listen",
]
