"""Active messages, as messages on two channels.

One on their own channel holds the header, and the data too if that goes eagerly. Otherwise the
data is announced just before it, on the data channel, and waits to be fetched.
"""

from collections.abc import Collection

from aioucx.protocol.matching.arrivals import IncomingTransfer, Whole
from aioucx.protocol.matching.probe_result import ProbeResult
from aioucx.protocol.receiver import Receiver
from aioucx.protocol.sender import Send
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import ALL_BITS, AM_CHANNEL, AM_DATA_CHANNEL, AM_PREFIX


def compose(id: int, header: bytes, data: Buffer, data_tag: int) -> list[Send]:
    """The sends of one active message. With a `data_tag`, its data goes by rendezvous."""
    head = AM_PREFIX.pack(len(header), data_tag) + header
    if not data_tag:
        return [Send(AM_CHANNEL, id, [head, data], rendezvous=False)]
    call = Send(AM_CHANNEL, id, [head], rendezvous=False)
    call.counted = False
    return [Send(AM_DATA_CHANNEL, data_tag, [data], rendezvous=True), call]


def take_next(receiver: Receiver, ids: Collection[int]) -> Whole | ProbeResult | None:
    """The oldest with one of these ids, or a claim on it. The others wait, and hold up none."""
    inbox = receiver.inbox(AM_CHANNEL)
    first = inbox.queue.find(0, 0)
    if first is not None and first[0] not in ids:
        oldest = [arrival for id in ids if (arrival := inbox.queue.find(id, ALL_BITS))]
        first = min(oldest, key=lambda arrival: arrival[2], default=None)
    if first is None:
        return None
    return inbox.try_recv(first[0], ALL_BITS) or ProbeResult(inbox, first, claim=True)


def unpack(
    receiver: Receiver, payload: bytearray, limit: int
) -> tuple[bytes, bytearray | ProbeResult] | None:
    """The header, and the data or a claim on it. `None` if it is malformed or withdrawn.

    Eager data of more than `limit` bytes becomes a claim too, to be refused as a rendezvous is.
    """
    if len(payload) < AM_PREFIX.size:
        receiver.connection.counters["malformed_drops"] += 1
        return None
    header_size, data_tag = AM_PREFIX.unpack_from(payload)
    header = bytes(payload[AM_PREFIX.size : AM_PREFIX.size + header_size])
    del payload[: AM_PREFIX.size + header_size]
    if not data_tag and len(payload) <= limit:
        return header, payload
    announced = receiver.inbox(AM_DATA_CHANNEL)
    if not data_tag:
        whole = IncomingTransfer(announced, data_tag, 0, len(payload))
        whole.data, whole.received, whole.flags = payload, len(payload), AM_DATA_CHANNEL
        announced.queue.restore(whole.arrival)
    arrival = announced.queue.find(data_tag, ALL_BITS)
    return None if arrival is None else (header, ProbeResult(announced, arrival, claim=True))
