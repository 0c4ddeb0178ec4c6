"""The engine's front: a worker's commands, and the way of each datagram to its connection."""

import errno
import math
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from aioucx.config import Config
from aioucx.config.credentials import Credentials, load_key_file
from aioucx.engine.admission import Admission
from aioucx.engine.attempt import Attempt, Attempts
from aioucx.engine.connection import Connection
from aioucx.engine.context import Context, Driver, SharedPort
from aioucx.engine.guard import EngineGuard, Event
from aioucx.engine.lifecycle.worker import Lifecycle
from aioucx.engine.observe.inspector import Inspector
from aioucx.engine.observe.snapshots import worker_stats
from aioucx.engine.observe.tracer import Recorder
from aioucx.engine.observe.waits import LongWaits, Waits
from aioucx.engine.tls.handshakes import Handshakes
from aioucx.engine.wait import Wait
from aioucx.errors import Error, PeerLostError
from aioucx.inspection import EndpointSnapshot, WorkerSnapshot
from aioucx.protocol.matching.arrivals import Whole
from aioucx.protocol.matching.matcher import ALL_PEERS
from aioucx.protocol.matching.probe_result import ProbeResult
from aioucx.protocol.matching.receive import Receive
from aioucx.protocol.operations import Operation
from aioucx.protocol.rma_target import Mapping, Postponed
from aioucx.protocol.upcalls import Upcalls
from aioucx.stats import Stats
from aioucx.transport.link import Address, Link, Route
from aioucx.transport.send_stream import ACK_INTERVAL
from aioucx.transport.work import MAX_ITEMS
from aioucx.wire import codec, datagrams, handshake
from aioucx.wire.datagrams import DATA, HEADER, HEADER_SIZE, KIND_MASK, WRAP, MalformedError
from aioucx.wire.frames import KEY_SIZE, BrokenStreamError
from aioucx.wire.trains import TrainReader

NOTICE_INTERVAL = 0.001  # seconds between notices of an unknown id, on average
NOTICE_BURST = 100


class Engine:
    """One worker, without its socket, clock or event loop.

    Its methods and its connections' are *commands*: give each to `guard.run`. Properties,
    `stats` and the `inspect` methods only look, and need no guard.

    Attributes:
        lifecycle: Has the commands that listen, close and shut down.
        dirty: True whenever `transmit` has anything to look at.
        unread: True, at least, whenever `try_recv` may succeed.
        waits: The driver keeps here what its callers wait for, each with its `owner` and `since`.
        worker_id: What a packed address names this worker by.
        batch_size: Reading this many bytes before a `transmit` saves ACKs, and lets no sender's
            lease run dry.
    """

    def __init__(
        self,
        name: str,
        config: Config,
        link: Link,
        driver: Driver,
        receive_buffer: int,
        random_bytes: Callable[[int], bytes],
        first_psn: int = 1,
        recorder: Recorder | None = None,
        shared_port: SharedPort | None = None,
    ) -> None:
        context = Context(
            name,
            config,
            link,
            driver,
            receive_buffer,
            random_bytes,
            first_psn,
            recorder,
            shared_port,
        )
        self._context = context
        self.guard = EngineGuard(context.events, driver.check_caller, self._fail)
        self._handshakes = Handshakes(context)
        self._client_key, server_key = None, None
        if config.key_file is not None:
            self._client_key, server_key = load_key_file(config.key_file)
        self._admission = Admission(context, self._handshakes, server_key)
        self._attempts = Attempts(context, self._handshakes)
        self._connections = context.connections
        self._counters = context.counters
        self._matcher = context.matcher
        self._bundler = context.bundler
        self._tracer = context.tracer
        self.waits: Waits = {}
        long_waits = LongWaits(context, self.waits)
        self.lifecycle = Lifecycle(context, self._admission, self._attempts, long_waits)
        context.lifecycle = self.lifecycle
        self._trains = TrainReader()
        self._noticed_at = -math.inf
        self._events = context.events
        self._postponed = Postponed()
        self.dirty = context.dirty
        self.unread = context.matcher.ready
        self.worker_id = self._admission.worker_id
        self.batch_size = min(context.socket_pool.size // 8, ACK_INTERVAL)

    @property
    def is_idle(self) -> bool:
        """Whether it has no connection, and is making none."""
        return not (self._connections or self._attempts)

    @property
    def deadline(self) -> float:
        """No timer is due before this."""
        return self._context.timers.earliest

    @property
    def first_loss(self) -> Error | None:
        """The error of the first connection that was lost, once its messages are read."""
        return self._matcher.loss

    @property
    def has_postponed(self) -> bool:
        return bool(self._postponed.steps)

    @property
    def needs_program(self) -> bool:
        """Whether a standby thread could not go on without touching memory that is not for it."""
        return self._postponed.is_stuck

    def stats(self, socket_drops: int) -> Stats:
        return worker_stats(self._context, self._handshakes.unopened, socket_drops)

    def inspect(self, socket_drops: int, now: float) -> WorkerSnapshot:
        inspector = Inspector(self._context, self.waits)
        return inspector.worker(self._context.name, self.stats(socket_drops), now)

    def inspect_connection(self, connection: Connection, now: float) -> EndpointSnapshot:
        return Inspector(self._context, self.waits).endpoint(connection, now)

    # Commands.

    def connect(
        self,
        route: Route,
        since: float,
        now: float,
        worker_id: bytes = b"",
        credentials: Credentials | None = None,
    ) -> Attempt:
        """Start a handshake, whose `connect_timeout` began at `since`.

        No credentials means those of `key_file`, if that is set.
        """
        self._context.now = now
        return self._attempts.add(route, worker_id, credentials or self._client_key, since, now)

    def resume(self, command: Callable[[], None], now: float) -> None:
        """Go on after `Driver.call_aside`."""
        self._context.now = now
        command()

    def try_recv(
        self, tag: int | None, limit: int, peers: int = ALL_PEERS
    ) -> tuple[Upcalls, Whole] | None:
        """`Connection.try_recv` for the connection whose turn it is."""
        if self._matcher.read_out >= peers:
            return None
        found = self._matcher.try_recv(tag, limit)
        return None if found is None else (found[0].connection, found[1])

    def recv(
        self, tag: int, mask: int, limit: int, buffer: memoryview | None, peers: int = ALL_PEERS
    ) -> Receive:
        """Receive from any connection, unless `peers` of them have ended and are read out."""
        return self._matcher.recv(tag, mask, limit, buffer, peers)

    def probe(self, tag: int, mask: int, claim: bool) -> ProbeResult | None:
        if (found := self._matcher.find(tag, mask)) is None:
            return None
        inbox, arrival = found
        if claim:
            self._matcher.ready.move_to_end(inbox)
        return ProbeResult(inbox, arrival, claim)

    def cancel(self, operation: Operation) -> None:
        """Take back a receive, an attempt or a wait, even if it is done."""
        assert isinstance(operation, Receive | Attempt | Wait)
        operation.cancel()

    def map(self, memory: memoryview, readable: bool, writable: bool, guard: bool = False) -> bytes:
        """Let peers reach this memory by the secret that is returned.

        With `guard`, it is not touched while the engine is lent.
        """
        secret = self._context.random_bytes(KEY_SIZE)
        mapping = Mapping(memory, readable, writable, self._postponed if guard else None)
        self._context.domain.mappings[secret] = mapping
        return secret

    def unmap(self, secret: bytes) -> None:
        if mapping := self._context.domain.mappings.pop(secret, None):
            mapping.end()

    def lend(self, events: deque[Event]) -> None:
        """A standby thread takes over, and collects the driver's events in a queue of its own."""
        self._context.events = events
        self._postponed.away = self._admission.lent = True

    def take_back(self, untold: list[Event]) -> None:
        self._context.events = self._events
        self._postponed.away = self._admission.lent = False
        self._events.extend(untold)

    def serve_postponed(self) -> None:
        """Carry out the remote accesses that came while the engine was lent."""
        self._postponed.serve()

    # Input and output.

    def transmit(self, now: float) -> None:
        """Let the connections send in turn. If there is too much, the driver is asked again."""
        context = self._context
        context.now, context.answer_due = now, False
        dirty = context.dirty
        if len(dirty) > 1:
            self._bundler.start(now)
        for connection in list(islice(dirty, MAX_ITEMS)):
            # It stays marked meanwhile, so that its own wake-ups ask nothing of the driver.
            if connection.transmit(now):
                dirty.move_to_end(connection)
                break
            del dirty[connection]
        if self._bundler.open:
            self._bundler.finish()
        if dirty:
            context.driver.request_transmit()

    def handle_timers(self, now: float) -> None:
        self._context.now = now
        self._bundler.start(now)
        self._context.timers.fire(now)
        self._bundler.finish()

    def handle_read(
        self, buffer: bytearray, size: int, address: Address, source: Any, now: float
    ) -> bool:
        """Take the first `size` bytes of `buffer`: one datagram, or several that GRO joined.

        Return whether a peer waits for the next `transmit`, so that it should not be put off.
        """
        if self._tracer is not None and self._tracer.listening:
            return self._tracer.read(self.handle_read, buffer, size, address, source, now)
        context, at = self._context, 0
        context.now = now
        while size - at >= HEADER_SIZE:
            index, length, kind, generation, id, psn, ack, lease = codec.unpack_header(buffer, at)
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
                    context.answer_due = True
                    if (
                        connection is None
                        and (port := context.shared_port)
                        and not port.is_delivering
                    ):
                        port.sort(buffer[at:size], address, source, now)
                        return context.answer_due
                    header = kind, generation, id, psn, ack, lease
                    self._handle_other(header, buffer[start:end], address, source, now)
                elif start == end:
                    break
                elif end < size and not at and (train := self._trains.read(buffer, size, length)):
                    psn, step, end = (psn + index) & WRAP, end - start, size
                    kind, data = train
                    connection.handle_data(kind, psn, ack, lease, data, 0, len(data), step, now)
                else:
                    psn, step = (psn + index) & WRAP, end - start
                    connection.handle_data(kind, psn, ack, lease, buffer, start, end, step, now)
            except MalformedError:
                break
            except BrokenStreamError as error:
                assert connection is not None
                connection.give_up(error)
            if end == size:
                return context.answer_due
            at = end
        self._counters["malformed_drops"] += 1
        return context.answer_due

    def handle_unreachable(
        self, quote: bytes, address: Address, code: int, cause: str, now: float
    ) -> None:
        """Take an error, with its `errno`, about a datagram of ours.

        Only a closed port can end a connection: routes and firewalls come and go.
        """
        if len(quote) < HEADER_SIZE:
            return
        self._context.now = now
        _, _, kind, _, id, psn, _, _ = HEADER.unpack_from(quote)
        attempt = self._attempts.running.get(id)
        if attempt is not None and attempt.route.address == address:
            attempt.handle_unreachable(code, cause)
        elif code == errno.ECONNREFUSED and (connection := self._quoted(quote, address)):
            connection.handle_refusal(kind, psn, cause, now)

    def handle_lost_source(self, quote: bytes, address: Address) -> None:
        """This host no longer has the address that a datagram was to come from."""
        if connection := self._quoted(quote, address):
            connection.reroute(self._context.link.route(address, None))

    def handle_too_big(self, quote: bytes, address: Address, mtu: int, now: float) -> None:
        if connection := self._quoted(quote, address):
            connection.path.mtu.handle_too_big(mtu, now)

    def _quoted(self, quote: bytes, address: Address) -> Connection | None:
        if len(quote) < HEADER_SIZE:
            return None
        _, _, _, generation, peer_id, *_ = HEADER.unpack_from(quote)
        return self._named_by_peer(address, peer_id, generation)

    def _named_by_peer(self, address: Address, peer_id: int, generation: int) -> Connection | None:
        connection = self._context.by_peer.get((address, peer_id))
        return connection if connection and connection.generation == generation else None

    def _handle_other(
        self, header: tuple[int, ...], body: bytearray, address: Address, source: Any, now: float
    ) -> None:
        kind, generation, id, psn, ack, lease = header
        connection = self._connections.get(id)
        if not kind & KIND_MASK:
            raise MalformedError("an unknown kind of datagram")
        if datagrams.HELLO <= kind & KIND_MASK <= datagrams.REJECT:
            if psn != handshake.MAGIC or kind > KIND_MASK:
                raise MalformedError("not a handshake of ours")
            self._handle_handshake(
                kind, generation, id, ack, lease, bytes(body), address, source, now
            )
        elif kind & KIND_MASK == datagrams.UNKNOWN:
            self._handle_notice(address, id, generation)
        elif connection is None:
            if id not in self._attempts.running:  # else its ACCEPT is late, and this comes again
                self._counters["stale_epoch_drops"] += 1
                if kind != datagrams.ABORT and self._may_notify(now):
                    notice = datagrams.pack(datagrams.UNKNOWN, generation, id)
                    self._context.link.send(notice, address, source)
        elif connection.address != address:
            connection.counters["wrong_address_drops"] += 1
            echo = psn if kind == datagrams.PATH_RESPONSE else 0
            connection.handle_stranger(echo, generation, address, source, now)
        elif kind & KIND_MASK == datagrams.PATH_CHALLENGE:
            connection.handle_path(kind, psn, now)
        elif generation == connection.generation or (
            kind == datagrams.RESET and connection.resets.follow(generation)
        ):
            connection.handle_control(kind, psn, ack, lease, body, now)
        else:
            connection.counters["stale_epoch_drops"] += 1

    def _handle_handshake(
        self,
        kind: int,
        version: int,
        client_id: int,
        code: int,
        echo: int,
        body: bytes,
        address: Address,
        source: Any,
        now: float,
    ) -> None:
        if kind in (datagrams.HELLO, datagrams.CONFIRM):
            self._admission.handle_request(kind, version, client_id, body, address, source, now)
        elif (attempt := self._attempts.running.get(client_id)) is None:
            self._counters["stale_epoch_drops"] += 1
        elif attempt.route.address != address:
            self._counters["wrong_address_drops"] += 1
        else:
            attempt.handle_answer(kind, version, code, echo, body, now)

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

    def _fail(self, error: Error) -> None:
        """Something was thrown in here, so nothing that is shared can be trusted any more."""
        self._bundler.open = False  # what it holds is dropped
        for connection in list(self._connections.values()):
            connection.abandon(error)
        for mapping in self._context.domain.mappings.values():
            mapping.memory = memoryview(b"")
        self._connections.clear()
        self.lifecycle.closing = True
        self._context.dirty.clear()
        self._context.driver.handle_failure(error)
