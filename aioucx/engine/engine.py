"""The engine's front: datagrams and the time go in, and each finds its connection."""

import math
from collections.abc import Callable
from typing import Any

from aioucx.config import Config
from aioucx.engine.admission import Admission
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context, Host
from aioucx.engine.dial import Dial
from aioucx.errors import PeerLostError
from aioucx.transport.link import Address, Link, Route
from aioucx.wire import datagrams, handshake
from aioucx.wire.datagrams import DATA, HEADER, HEADER_SIZE, KIND_MASK, WRAP, MalformedError
from aioucx.wire.frames import BrokenStreamError
from aioucx.wire.trains import TrainReader

BUFFER_SIZE = 64 * 1024  # holds any datagram, and any batch that GRO makes
MAX_SENDERS = 64  # in one `transmit`, which also stops after one that is in full flow
NOTICE_INTERVAL = 0.001  # seconds between notices of an unknown id, on average
NOTICE_BURST = 100
_unpack_header = HEADER.unpack_from


class Engine:
    """One worker, without its socket, clock or event loop.

    Read into `buffer` and call `handle_read`. Call `transmit` and `handle_timers` when the host
    is asked to.
    """

    def __init__(
        self,
        config: Config,
        link: Link,
        host: Host,
        receive_buffer: int,
        random_bytes: Callable[[int], bytes],
        first_psn: int = 1,
    ) -> None:
        self.context = Context(config, link, host, receive_buffer, random_bytes, first_psn)
        self.buffer = bytearray(BUFFER_SIZE)
        self.admission = Admission(self.context)
        self.dials: dict[int, Dial] = {}
        self._connections = self.context.connections
        self._counters = self.context.counters
        self._trains = TrainReader(self.buffer)
        self._noticed_at = -math.inf

    def connect(self, route: Route, now: float, worker_id: bytes = b"", waited: float = 0) -> Dial:
        """Start a handshake, whose `connect_timeout` began `waited` seconds ago."""
        dial = Dial(self.context, route, worker_id, self._forget_dial, now)
        self.dials[dial.local.connection_id] = dial
        dial.start(now, waited)
        return dial

    def transmit(self, now: float) -> None:
        """Let the connections send in turn. If there is too much, the host is asked again."""
        dirty = self.context.dirty
        self.context.now = now
        for _ in range(MAX_SENDERS):
            if not dirty:
                return
            # It stays marked meanwhile, so that its own wake-ups ask nothing of the host.
            connection = next(iter(dirty))
            if connection.transmit(now):
                dirty.move_to_end(connection)
                break
            del dirty[connection]
        if dirty:
            self.context.host.request_transmit()

    def handle_timers(self, now: float) -> None:
        self.context.now = now
        self.context.timers.fire(now)

    def handle_read(self, size: int, address: Address, source: Any, now: float) -> None:
        """Take the first `size` bytes of `buffer`: one datagram, or several that GRO joined."""
        buffer, at = self.buffer, 0
        self.context.now = now
        while size - at >= HEADER_SIZE:
            index, length, kind, generation, id, psn, ack, room = _unpack_header(buffer, at)
            start, end = at + HEADER_SIZE, at + length
            if not start <= end <= size:
                break
            connection = self._connections.get(id)
            try:
                if (
                    kind & KIND_MASK != DATA
                    or connection is None
                    or connection.generation != generation
                    or connection.address != address
                ):
                    header = kind, generation, id, psn, ack, room
                    self._handle_other(header, buffer[start:end], address, source, now)
                elif start == end:
                    break
                elif end < size and not at and (train := self._trains.read(size, length)):
                    psn, step, end = (psn + index) & WRAP, end - start, size
                    kind, data = train
                    connection.handle_data(kind, psn, ack, room, data, 0, len(data), step, now)
                else:
                    psn, step = (psn + index) & WRAP, end - start
                    connection.handle_data(kind, psn, ack, room, buffer, start, end, step, now)
            except MalformedError:
                break
            except BrokenStreamError as error:
                assert connection is not None
                connection.fail(PeerLostError(f"gave up on {connection.name}: {error}"))
            if end == size:
                return
            at = end
        self._counters["malformed_drops"] += 1

    def handle_unreachable(self, quote: bytes, address: Address, cause: str, dead: bool) -> None:
        """Take an ICMP error about a datagram of ours. `dead` says that the port is closed."""
        dial = self.dials.get(HEADER.unpack_from(quote)[4]) if len(quote) >= HEADER_SIZE else None
        if dial is not None and dial.route.address == address:
            dial.fail(cause)
        elif dead and (connection := self._quoted(quote, address)):
            connection.fail(PeerLostError(f"{connection.name} is gone: {cause}"), peer_is_gone=True)

    def handle_too_big(self, quote: bytes, address: Address, mtu: int, now: float) -> None:
        if connection := self._quoted(quote, address):
            connection.path.mtu.handle_too_big(mtu, now)

    def _quoted(self, quote: bytes, address: Address) -> Connection | None:
        if len(quote) < HEADER_SIZE:
            return None
        _, _, _, generation, peer_id, *_ = HEADER.unpack_from(quote)
        return self._named_by_peer(address, peer_id, generation)

    def _named_by_peer(self, address: Address, peer_id: int, generation: int) -> Connection | None:
        connection = self.context.by_peer.get((address, peer_id))
        return connection if connection and connection.generation == generation else None

    def _handle_other(
        self, header: tuple[int, ...], body: bytearray, address: Address, source: Any, now: float
    ) -> None:
        kind, generation, id, psn, ack, room = header
        connection = self._connections.get(id)
        if not DATA <= kind & KIND_MASK <= datagrams.REJECT:
            raise MalformedError("an unknown kind of datagram")
        if kind & KIND_MASK >= datagrams.HELLO:
            if psn != handshake.MAGIC or kind > KIND_MASK:
                raise MalformedError("not a handshake of ours")
            self._handle_handshake(kind, generation, id, bytes(body), address, source, now)
        elif kind & KIND_MASK == datagrams.UNKNOWN:
            self._handle_notice(address, id, generation)
        elif connection is None:
            if id not in self.dials:  # else its ACCEPT is late, and this will be sent again
                self._counters["stale_epoch_drops"] += 1
                if kind != datagrams.ABORT and self._may_notify(now):
                    notice = datagrams.pack(datagrams.UNKNOWN, generation, id)
                    self.context.link.send(notice, address, source)
        elif connection.address != address:
            connection.counters["wrong_address_drops"] += 1
        elif generation == connection.generation or (
            kind == datagrams.RESET and connection.follow_reset(generation)
        ):
            connection.handle_control(kind, psn, ack, room, body, now)
        else:
            connection.counters["stale_epoch_drops"] += 1

    def _handle_handshake(
        self,
        kind: int,
        version: int,
        client_id: int,
        body: bytes,
        address: Address,
        source: Any,
        now: float,
    ) -> None:
        if kind in (datagrams.HELLO, datagrams.CONFIRM):
            self.admission.handle_request(kind, version, client_id, body, address, source, now)
        elif (dial := self.dials.get(client_id)) is None:
            self._counters["stale_epoch_drops"] += 1
        elif dial.route.address != address:
            self._counters["wrong_address_drops"] += 1
        else:
            dial.handle_answer(kind, version, body, now)

    def _handle_notice(self, address: Address, peer_id: int, generation: int) -> None:
        if connection := self._named_by_peer(address, peer_id, generation):
            cause = f"{connection.name} restarted or gave up: it does not know this connection"
            connection.fail(PeerLostError(cause), peer_is_gone=True)
        else:
            self._counters["stale_epoch_drops"] += 1

    def _may_notify(self, now: float) -> bool:
        earliest = max(self._noticed_at, now - NOTICE_BURST * NOTICE_INTERVAL) + NOTICE_INTERVAL
        if earliest <= now:
            self._noticed_at = earliest
        return earliest <= now

    def _forget_dial(self, dial: Dial) -> None:
        del self.dials[dial.local.connection_id]
