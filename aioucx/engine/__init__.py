"""Internal: one worker's protocol, with no socket, clock or event loop.

These names are all that its users need: the asyncio API, the blocking one, and the simulator.
"""

from aioucx.engine.admission import SCREEN_FAILED, WORKER_ID_SIZE
from aioucx.engine.attempt import Attempt
from aioucx.engine.connection import Connection
from aioucx.engine.engine import Engine
from aioucx.engine.guard import REENTERED, Event
from aioucx.engine.lifecycle.dial import Dial
from aioucx.engine.lifecycle.jobs import GRACE, Job
from aioucx.engine.lifecycle.listener import Listener
from aioucx.engine.sending import BATCH_SIZE, HELD_UP, NOT_SENT, SENT
from aioucx.engine.trust import REFUSED_STRANGER, Origin
from aioucx.engine.wait import Wait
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

__all__ = [
    "ALL_BITS",
    "ALL_PEERS",
    "ATOMIC_WIDTHS",
    "BATCH_SIZE",
    "COPY_STEP",
    "GRACE",
    "HELD_UP",
    "KEY_SIZE",
    "NOT_SENT",
    "REENTERED",
    "REFUSED_STRANGER",
    "RMA_OPERATIONS",
    "SCREEN_FAILED",
    "SENT",
    "STREAM_CHANNEL",
    "TAG_CHANNEL",
    "WORKER_ID_SIZE",
    "Access",
    "Address",
    "Attempt",
    "Buffer",
    "Connection",
    "Dial",
    "Engine",
    "Event",
    "Job",
    "Listener",
    "Operation",
    "Origin",
    "ProbeResult",
    "ProtocolRange",
    "Receive",
    "Route",
    "Send",
    "Upcalls",
    "Wait",
    "Waiter",
    "Whole",
    "format_address",
]
