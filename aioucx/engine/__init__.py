"""Internal: one worker's protocol, with no socket, clock or event loop.

These names are all that its users need: the asyncio API, the blocking one, and the simulator.
"""

from aioucx.engine.admission import CLOSING, NOT_LISTENING, WORKER_ID_SIZE, ConnectionRequest
from aioucx.engine.connection import Connection
from aioucx.engine.dial import Dial
from aioucx.engine.engine import Engine
from aioucx.engine.guard import EngineGuard, Event
from aioucx.engine.sending import BATCH_SIZE, HELD_UP, NOT_SENT, SENT
from aioucx.protocol.matching.arrivals import Whole
from aioucx.protocol.matching.matcher import ALL_PEERS
from aioucx.protocol.matching.probe_result import ProbeResult
from aioucx.protocol.matching.receive import COPY_STEP, Receive
from aioucx.protocol.operations import Operation, Waiter
from aioucx.protocol.rma_initiator import Access
from aioucx.protocol.rma_target import ATOMIC_WIDTHS
from aioucx.protocol.selection import ProtocolRange
from aioucx.protocol.sender import Send
from aioucx.protocol.upcalls import Upcalls
from aioucx.transport.link import Address, Route, format_address
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import ALL_BITS, KEY_SIZE, RMA_OPERATIONS, STREAM_CHANNEL, TAG_CHANNEL
from aioucx.wire.handshake import Refusal, RefusalCode

__all__ = [
    "ALL_BITS",
    "ALL_PEERS",
    "ATOMIC_WIDTHS",
    "BATCH_SIZE",
    "CLOSING",
    "COPY_STEP",
    "HELD_UP",
    "KEY_SIZE",
    "NOT_LISTENING",
    "NOT_SENT",
    "RMA_OPERATIONS",
    "SENT",
    "STREAM_CHANNEL",
    "TAG_CHANNEL",
    "WORKER_ID_SIZE",
    "Access",
    "Address",
    "Buffer",
    "Connection",
    "ConnectionRequest",
    "Dial",
    "Engine",
    "EngineGuard",
    "Event",
    "Operation",
    "ProbeResult",
    "ProtocolRange",
    "Receive",
    "Refusal",
    "RefusalCode",
    "Route",
    "Send",
    "Upcalls",
    "Waiter",
    "Whole",
    "format_address",
]
