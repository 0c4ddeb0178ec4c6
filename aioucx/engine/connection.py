"""A connection: its commands, its input and its timer. Resets, migration and closing are apart."""

import math
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from aioucx.counters import Counters
from aioucx.engine.closing import Closing
from aioucx.engine.context import Context
from aioucx.engine.epoch import Epoch
from aioucx.engine.migration import Migration
from aioucx.engine.observe.snapshots import connection_stats
from aioucx.engine.port_check import PortCheck
from aioucx.engine.reset import Resets
from aioucx.engine.sending import BATCH_SIZE, HELD_UP, LARGEST_BATCH, NOT_SENT, SENT
from aioucx.engine.state import CLOSING, LINGERING, TRANSITIONS, State, Trigger
from aioucx.engine.timers import Timer
from aioucx.engine.tls.channel import TlsChannel
from aioucx.errors import EndpointResetError, Error, PeerLostError, PeerTimeoutError
from aioucx.protocol import active_messages
from aioucx.protocol.matching.arrivals import Whole
from aioucx.protocol.matching.probe_result import ProbeResult
from aioucx.protocol.matching.receive import Receive
from aioucx.protocol.operations import EndWatch, Operation
from aioucx.protocol.rma_initiator import Access
from aioucx.protocol.selection import Selection, counted_round_trip, select
from aioucx.protocol.sender import Send
from aioucx.stats import Stats
from aioucx.transport.link import Address, Route, format_address
from aioucx.transport.liveness import Liveness
from aioucx.transport.path import Path
from aioucx.transport.rtt import AT_ONCE
from aioucx.wire import datagrams, frames
from aioucx.wire.datagrams import Buffer
from aioucx.wire.frames import TAG_CHANNEL, BrokenStreamError
from aioucx.wire.handshake import Parameters, pack_reason, unpack_reason

if TYPE_CHECKING:
    from aioucx.engine.lifecycle.listener import Listener

_OPEN = State.OPEN  # a global is found faster than a member


class Connection:
    """One peer.

    No command raises for anything that a peer or the network did: its operation has the error.

    Attributes:
        state: How far it is in its life.
        cause: Why it takes no more work, once that is so.
        loss: Set at the end if the peer may lack data that was given to us.
        unreported_reset: A reset by the peer that the application has not heard of.
        end_reported: Whether the application knows of its end.
        aborted: Whether the application has aborted it.
        dropped_unread: Whether that discarded anything.
        read_out: Whether it sends no more, and the worker's receives have nothing left to take.
        unread: True, at least, whenever `try_recv` may succeed.
        tls: Its TLS handshakes and sessions, if it has TLS.
        screened: Whether the peer was let in by its address, so that only its port may change.
        is_ours: Whether the peer has been our own user or root, on this host, at each address.
        migration: Set while another address claims to be the peer's.
        port_check: Set while the network says that the peer's port is closed.
        listener: The one that it came through, if any.
        cut_off: Whether a send of the application was refused, as it had ended.
        holder: For the driver: what is to live for as long as this does.
    """

    __slots__ = (
        "_context",
        "_data_tags",
        "_earlier_datagrams",
        "_end_watchers",
        "_liveness",
        "_sender",
        "_tags",
        "_timer",
        "aborted",
        "address",
        "cause",
        "closing",
        "counters",
        "cut_off",
        "dropped_unread",
        "end_reported",
        "epoch",
        "generation",
        "holder",
        "id",
        "is_ours",
        "listener",
        "local",
        "loss",
        "migration",
        "name",
        "path",
        "peer",
        "port_check",
        "read_out",
        "resets",
        "route",
        "screened",
        "selection",
        "session",
        "state",
        "tls",
        "unread",
        "unreported_reset",
    )

    def __init__(
        self,
        context: Context,
        route: Route,
        local: Parameters,
        peer: Parameters,
        rtt: float,
        now: float,
        tls: TlsChannel | None = None,
    ) -> None:
        self.id = local.connection_id
        self.tls = tls
        self.local = local
        self.peer = peer
        self.route = route
        self.address = route.address
        self.name = format_address(route.address)
        self.counters = Counters(context.counters, self.id)
        self.generation = 0
        self.state = State.OPEN if tls is None else State.HANDSHAKE
        self.cause: Error | None = None
        self.loss: Error | None = None
        self.unreported_reset: Error | None = None
        self.end_reported = self.aborted = self.dropped_unread = False
        self.read_out = self.screened = self.is_ours = self.cut_off = False
        self.listener: Listener | None = None
        self.resets = Resets(context, self)
        self.closing = Closing(self, context.timers, context.config.close_timeout)
        self.migration: Migration | None = None
        self.port_check: PortCheck | None = None
        self.holder: object = None
        self._end_watchers: dict[Operation, None] | None = None
        self._data_tags = 0
        self._earlier_datagrams = 0  # sent in past epochs
        size = min(local.max_datagram, peer.max_datagram)
        group = context.keepalive_groups[self.peer_socket]
        self.path = Path(route, rtt, size, group.neighbour)
        self._context = context
        self.selection = self._select()
        relaxed = group.add(self)
        self._liveness = Liveness(context.config, self.id, relaxed, now)
        self._timer = Timer(self._handle_timer)
        self._begin_epoch()
        context.connections[self.id] = context.by_peer[self.address, peer.connection_id] = self
        context.timers.arm(self._timer, self._liveness.due_at)

    @property
    def ended(self) -> bool:
        return self.state is State.CLOSED

    @property
    def peer_has_ended(self) -> bool:
        return self.state in (State.PEER_ENDED, State.BOTH_ENDED, State.CLOSED)

    @property
    def is_stopped(self) -> bool:
        return self.state is State.STOPPED

    @property
    def is_flushed(self) -> bool:
        return self.session.is_flushed

    @property
    def holds_accepted(self) -> bool:
        """Whether the peer may lack a message whose `send` has returned."""
        return self.session.holds_accepted

    @property
    def progress(self) -> int:
        """A number that changes while the peer takes what we send."""
        stream = self.epoch.send_stream
        return self.session.measure_progress(stream.window.beyond_gap + stream.repairs_heard)

    @property
    def awaits_message(self) -> bool:
        """Whether one of its own receives waits."""
        inboxes = map(self.session.receiver.find_inbox, frames.CHANNELS)
        return any(inbox is not None and inbox.posted.count for inbox in inboxes)

    @property
    def heard_at(self) -> float:
        return self._liveness.heard_at

    @property
    def has_eof(self) -> bool:
        """Whether the peer sends no more messages."""
        return self.session.receiver.has_eof

    @property
    def has_unread(self) -> bool:
        return self.session.receiver.has_unread

    @property
    def has_active_messages(self) -> bool:
        return self.session.receiver.has_unread_on(frames.AM_CHANNEL)

    @property
    def is_fetching(self) -> bool:
        """Whether an announced message is not yet whole."""
        return self.session.receiver.has_transfers

    @property
    def holds_credit(self) -> bool:
        return self.session.receiver.credit.queued > 0

    @property
    def discarded(self) -> bool:
        """Whether we have closed or aborted, and so read no more."""
        return self._tags.discarded

    @property
    def discarded_messages(self) -> int:
        return self.session.receiver.dropped

    @property
    def refusal(self) -> Error | None:
        """Why no new message is taken, if that is so."""
        return self._sender.refusal

    @property
    def is_secure(self) -> bool:
        return self.tls is not None

    @property
    def is_known(self) -> bool:
        """Whether the driver has been told of it, which waits for any TLS handshake."""
        return self.tls is None or self.tls.sponsor is None

    @property
    def peer_certificate(self) -> dict[str, Any] | None:
        return None if self.tls is None else self.tls.peer_certificate

    @property
    def is_authenticated(self) -> bool:
        return self.is_ours or bool(self.peer_certificate)  # an unverified one is empty

    @property
    def cipher(self) -> tuple[str, str, int] | None:
        return None if self.tls is None else self.tls.cipher

    @property
    def round_trip(self) -> float:
        return self.path.rtt.smoothed

    @property
    def has_long_path(self) -> bool:
        return self.path.is_long

    @property
    def peer_socket(self) -> tuple[Address, bytes]:
        """The peer's address, and its tag if several workers share that."""
        return self.address, self.peer.tag

    @property
    def uid(self) -> int:
        return self.id ^ self.peer.connection_id

    @property
    def unanswered_since(self) -> float:
        """Since when the peer has owed us an answer and said nothing, or infinity."""
        liveness, since = self._liveness, math.inf
        if liveness.first_asked_at > liveness.heard_at:
            since = liveness.first_asked_at
        for batch in self.epoch.send_stream.window.batches[:1]:
            since = min(since, max(batch.sent_at, liveness.heard_at))
        return math.inf if self.ended else since

    @property
    def datagrams_sent(self) -> int:
        """Those with data, without repeats."""
        return (
            self._earlier_datagrams + self.epoch.send_stream.window.next_psn - self.local.first_psn
        )

    @property
    def log_fields(self) -> dict[str, object]:
        epoch = f"{self.id:016x}.{self.generation}"
        return {"peer": self.name, "uid": f"{self.uid:016x}", "epoch": epoch}

    def stats(self) -> Stats:
        return connection_stats(self)

    def note_reported(self, error: Error) -> None:
        """The application has been given this error."""
        if isinstance(error, EndpointResetError):
            self.unreported_reset = None
        elif type(error) is type(self.cause) and self.tells_of_end(error):
            self.end_reported = True

    def tells_of_end(self, error: BaseException) -> bool:
        """Whether an error is this connection's own word that it, or one direction, has ended."""
        return isinstance(error, Error) and error.end_of == self.id

    def ending(self, error: Error) -> Error:
        """Mark an error as such a word."""
        error.end_of = self.id
        return error

    # Commands. With `packed`, what they write waits for company until the next `transmit`.

    def try_send(self, tag: int, data: Buffer, packed: bool, now: float) -> int:
        """Copy a small tagged message if nothing stands in its way, and say what became of it."""
        if self.unreported_reset is not None:
            return NOT_SENT
        try:
            backlog = self._sender.send_inline(TAG_CHANNEL, tag, data)
        except MemoryError:
            self.give_up("there is no memory for a message")
            return NOT_SENT
        if not backlog:
            return NOT_SENT
        if packed:
            if backlog < BATCH_SIZE and self in self._context.dirty:
                return SENT
        elif not self.resets.waiting:
            try:
                sent = self.epoch.send_stream.send_lone(now)
            except BrokenStreamError as error:
                self.give_up(error)
                return NOT_SENT
            if sent:
                if self.epoch.send_stream.probe_at < self._timer.at:
                    self._context.timers.arm(self._timer, self.epoch.send_stream.probe_at)
                return SENT
        return self._dispatch(len(data), packed, now)

    def send_or_ask(self, tag: int, data: Buffer, packed: bool, now: float) -> bool:
        """After `try_send`: copy any message that need not wait, or else ask for what it lacks."""
        if self.unreported_reset is not None:
            return False
        self._follow_round_trip()
        if self.session.outbox.backlog >= BATCH_SIZE:  # packing must not fill the queue
            self.transmit(now)
        try:
            sent = self._sender.try_start(Send(TAG_CHANNEL, tag, [data]))
        except BrokenStreamError as error:
            self.give_up(error)
            return False
        self._dispatch(0, packed, now)
        return sent

    def send(
        self, channel: int, tag: int, parts: list[Buffer], sync: bool, packed: bool, now: float
    ) -> Send:
        """Start a message. Its buffers are borrowed until it is done or cancelled."""
        self._follow_round_trip()
        send = Send(channel, tag, parts, sync or None)
        send.sync = sync
        self._start_sends([send], packed, now)
        return send

    def send_am(self, id: int, header: bytes, data: Buffer, packed: bool, now: float) -> list[Send]:
        self._follow_round_trip()
        data_tag = 0
        if self.selection.is_rendezvous(len(data)):
            data_tag = self._data_tags = self._data_tags + 1
        sends = active_messages.compose(id, header, data, data_tag)
        self._start_sends(sends, packed, now)
        return sends

    def detach(self, sends: list[Send]) -> None:
        """Finish one message's waiting sends, if a limit allows, and go on from copies."""
        try:
            self._sender.detach(sends)
        except BrokenStreamError as error:
            self.give_up(error)

    def send_eof(self, now: float) -> Operation:
        """Send no more messages. It is done when the EOF has its place behind the others."""
        if self.unreported_reset is not None or self.cause is not None:
            return self._refused(self.unreported_reset or self.cause)
        self.closing.end_sending(f"send_eof was called on the endpoint to {self.name}")
        self.transmit(now)
        return self.session.watch_eof()

    def request_eof(self, now: float) -> None:
        """Ask the peer to send no more. Our receives end behind what it had accepted."""
        self._context.now = now
        self.closing.request_eof()

    def try_recv(self, channel: int, tag: int | None, limit: int) -> Whole | None:
        """Consume the oldest message, if it is whole, fits and has this tag (`None` is any)."""
        if self.unreported_reset is not None:
            return None
        inbox = self.session.receiver.inbox(channel) if channel else self._tags
        return inbox.try_recv(tag, limit)

    def recv(
        self, channel: int, tag: int, mask: int, limit: int, buffer: memoryview | None
    ) -> Receive:
        """Receive up to `limit` bytes: into `buffer` if they fit there, and else into a new one."""
        inbox = self.session.receiver.inbox(channel) if channel else self._tags
        if self.unreported_reset is None:
            return inbox.recv(tag, mask, limit, buffer)
        receive = Receive(inbox, 0, tag, mask, limit, None)
        receive.finish(self.unreported_reset)
        return receive

    def probe(self, channel: int, tag: int, mask: int, claim: bool) -> ProbeResult | None:
        inbox = self.session.receiver.inbox(channel)
        arrival = inbox.queue.find(tag, mask)
        return None if arrival is None else ProbeResult(inbox, arrival, claim)

    def take_am(self, ids: Collection[int]) -> Whole | ProbeResult | None:
        """The next active message with one of these ids, or a claim on it."""
        return active_messages.take_next(self.session.receiver, ids)

    def unpack_am(self, payload: bytearray) -> tuple[bytes, bytearray | ProbeResult] | None:
        limit = self._context.config.max_message_size
        return active_messages.unpack(self.session.receiver, payload, limit)

    def access(self, access: Access, packed: bool, now: float) -> Access:
        """Start a put, get or atomic."""
        if (error := self.unreported_reset or self.session.refusal) is not None:
            access.finish(error)
        else:
            self.session.initiator.start(access)
            self._dispatch(0, packed, now)
        return access

    def fence(self) -> None:
        self.session.initiator.fence()

    def flush(self, packed: bool, now: float) -> Operation:
        flush = self._flush_at_once()
        if flush is None:
            flush = self.session.flush()
            self._dispatch(0, packed, now)
        return flush

    def drain(self, now: float) -> Operation:
        self.transmit(now)
        return self._flush_at_once() or self.session.drain()

    def cancel(self, operation: Operation) -> None:
        """Take an operation back as far as it can be, and let go of its caller's buffer."""
        if isinstance(operation, Receive):
            operation.cancel()
        elif operation.done:
            return
        elif isinstance(operation, Send | Access):
            try:
                if isinstance(operation, Send):
                    self._sender.cancel(operation)
                else:
                    self.session.initiator.cancel(operation)
            except BrokenStreamError as error:
                self.give_up(error)
            if operation.transfer is not None:
                self.copy_borrowed_buffers()
        else:
            if self._end_watchers is not None:
                self._end_watchers.pop(operation, None)
            self.session.forget(operation)

    def reset(self, now: float) -> Operation:
        """Start a new epoch. The operation is done when the peer has joined it."""
        return self.resets.start(now) if self.cause is None else self._refused(self.cause)

    def stop(self) -> None:
        """Take no more work, but leave the end to a later `close`."""
        self.closing.stop(Trigger.STOP)

    def close(self, grace: float = math.inf, fault: str = "") -> None:
        """Receive no more, flush, and end.

        With a `grace`, only the messages whose sends have returned are flushed, and the peer is
        given up if it takes nothing for that many seconds.

        A `fault`, such as "raised ValueError", tells the peer that the end is not clean. The first
        close decides that, unless a later one withdraws messages.
        """
        self.closing.start(grace, fault)

    def watch_end(self) -> Operation:
        """An operation that is done when the connection has ended."""
        if self.ended:
            return self._refused(None)
        watcher = EndWatch()
        self._end_watchers = self._end_watchers or {}
        self._end_watchers[watcher] = None
        return watcher

    def abort(self, reason: str = "") -> None:
        """End at once. The peer's error has the reason."""
        error = self.closing.closed_here()
        self.aborted = True
        self.dropped_unread |= self.has_unread
        self.session.receiver.discard(error)
        self.fail(error, reason=reason)

    # What the rest of the engine calls.

    def change_state(self, trigger: Trigger) -> None:
        self.state = TRANSITIONS.get((self.state, trigger), self.state)

    def give_up(self, reason: object) -> None:
        self.fail(PeerLostError(f"gave up on {self.name}: {reason}"))

    def abandon(self, error: Error) -> None:
        """End without trusting any state: tell the peer, and only let go of borrowed buffers."""
        self.cause = self.loss = error
        self.state = State.CLOSED
        self.epoch.emitter.send(datagrams.ABORT)
        self.session.outbox.clear()
        self.epoch.send_stream.window.batches.clear()

    def fail(
        self, error: Error, *, tell_peer: bool = True, peer_is_gone: bool = False, reason: str = ""
    ) -> None:
        """End at once. If a clean end had been reached already, it stands.

        A `reason` is for the peer's error.
        """
        if self.ended:
            return
        if tell_peer and not peer_is_gone and self.state not in LINGERING:
            body = pack_reason(reason or self.closing.fault)
            self.epoch.emitter.send(datagrams.ABORT, 0, self.tls.seal(body) if self.tls else body)
        self.cause = self.closing.judge(self.ending(error))
        self._context.pool.dismiss()
        if self.tls is not None:
            self.tls.handle_end(self.cause)
        self.epoch.end(self.cause)
        self.state = State.CLOSED
        self._timer.cancel()
        if self.migration is not None:
            self.migration.cancel()
        if self.port_check is not None:
            self.port_check.cancel()
        self.resets.finish(self.cause)
        self._context.retire(self, peer_is_gone)
        if self.tls is not None:
            self.tls.report_end(self.cause)
        while self._end_watchers:
            self._end_watchers.popitem()[0].finish()

    def handle_data(
        self,
        kind: int,
        psn: int,
        ack: int,
        lease: int,
        data: bytearray,
        start: int,
        end: int,
        step: int,
        now: float,
    ) -> None:
        """Take a DATA datagram or train of this epoch."""
        epoch, session = self.epoch, self.session
        self._liveness.heard_at = now
        if session.receiver.stalled:
            session.receiver.revive()
        epoch.send_stream.handle_ack(ack, lease, now)
        epoch.receive_stream.handle_data(kind, psn, data, start, end, step, now)
        sending = session.outbox.backlog or session.sender.waiting or epoch.send_stream.window.gaps
        if self.resets.waiting:
            self.resets.finish(None)
            self.wake()
        elif sending or self.state is not _OPEN or session.eof is not None:
            self.wake()
        ack_at = epoch.receive_stream.ack_at
        if ack_at <= now:
            self._context.answer_due = True
        elif ack_at < self._timer.at:
            self._context.timers.arm(self._timer, ack_at)

    def handle_control(
        self, kind: int, psn: int, ack: int, lease: int, body: bytearray, now: float
    ) -> None:
        """Take any other datagram of this epoch."""
        self._liveness.heard_at = now
        if kind == datagrams.ABORT:
            if self.tls is None or not self.tls.postpone_abort():
                reason = self.tls.unseal(bytes(body)) if self.tls else bytes(body)
                self.handle_abort(unpack_reason(reason))
            return
        if self.session.receiver.stalled:
            self.session.receiver.revive()
        if kind == datagrams.RESET:
            self.epoch.emitter.send(datagrams.RESET_ACK)
        elif kind != datagrams.RESET_ACK:
            self.epoch.handle_control(kind, psn, ack, lease, body, now)
        if self.resets.waiting:
            self.resets.finish(None)
        self.wake()

    def handle_abort(self, reason: str = "") -> None:
        problem = f"{self.name} aborted the connection"
        self.fail(PeerLostError(f"{problem}: {reason}" if reason else problem), tell_peer=False)

    def handle_stranger(
        self, echo: int, generation: int, address: Address, source: Any, now: float
    ) -> None:
        """Another address may be the peer's now. `echo` is the challenge that it answers, or 0."""
        if self._context.config.migration and (address[0] == self.address[0] or not self.screened):
            if self.migration is None:
                self.migration = Migration(self._context, self, now)
            self.migration.handle_stranger(echo, generation, address, source, now)

    def relocate(self, route: Route, round_trip: float, now: float) -> None:
        """Go on at another address of the peer."""
        context = self._context
        context.leave_group(self, False)
        if self.name == format_address(self.address):  # else the application has chosen it
            self.name = format_address(route.address)
        self.address = route.address
        group = context.keepalive_groups[self.peer_socket]
        self._liveness = Liveness(context.config, self.id, group.add(self), now)
        context.by_peer[self.address, self.peer.connection_id] = self
        self.path.move(route, group.neighbour, round_trip, self.epoch.send_stream.window.next_psn)
        self.reroute(route)
        context.timers.arm(self._timer, now)

    def reroute(self, route: Route) -> None:
        self.route = self.path.route = route
        self.epoch.emitter.reroute(route)

    def handle_refusal(self, kind: int, psn: int, cause: str, now: float) -> None:
        """The network says that the datagram with this kind and PSN met a closed port."""
        if self.port_check is not None and self.heard_at > self.port_check.since:
            self.port_check.cancel()
        if self.port_check is None:
            self.port_check = PortCheck(self._context, self, now)
        else:
            self.port_check.handle_refusal(kind, psn, cause)

    def challenge(self, number: int, address: Address, source: Any) -> None:
        """Ask whether the peer is at an address. It is not bundled, so an ICMP error quotes it."""
        self._context.link.send(self._pack(datagrams.PATH_CHALLENGE, number), address, source)

    def handle_path(self, kind: int, number: int, now: float) -> None:
        """Take a PATH_CHALLENGE or a PATH_RESPONSE, of any epoch, from the peer's address."""
        self._liveness.heard_at = now
        if kind == datagrams.PATH_CHALLENGE:
            response = self._pack(datagrams.PATH_RESPONSE, number)
            self._context.link.send(response, self.address, self.route.source)

    def replace_epoch(self, generation: int, error: Error) -> None:
        """Throw away all that is in flight or unread, and start this generation."""
        self.closing.leave_epoch(error)
        self.session.receiver.discard(error)
        self.epoch.end(error)
        self._earlier_datagrams = self.datagrams_sent
        self.generation = generation
        self.change_state(Trigger.RESET)
        self._begin_epoch()
        self.closing.enter_epoch()
        self.log("info", "reset", cause=str(error))
        self.wake()

    def transmit(self, now: float, least: int = 1) -> bool:
        """Send what is due, and say whether that was too much for one call.

        Bytes of the stream wait until `least` of them are ready.
        """
        try:
            if self.state is not _OPEN or self.resets.waiting:
                deadline = self._transmit_in_transition(now)
            else:
                deadline = self.epoch.transmit(now, least)
        except BrokenStreamError as error:
            self.give_up(error)
            return False
        if self._context.link.unsent:
            self._context.blocked.add(self, now)
        if deadline == AT_ONCE:
            self.wake()
            return True
        if deadline < self._timer.at:
            self._context.timers.arm(self._timer, deadline)
        return False

    def wake(self) -> None:
        dirty = self._context.dirty
        if not dirty:
            self._context.driver.request_transmit()
        dirty[self] = None

    def watch_closely(self) -> None:
        self._liveness.tighten()
        self._context.timers.arm(self._timer, max(self._liveness.due_at, self._context.now))

    def copy_borrowed_buffers(self) -> None:
        try:
            self.epoch.send_stream.copy_borrowed_buffers()
        except BrokenStreamError as error:
            self.give_up(error)

    def handle_active_message(self) -> None:
        self._context.post(partial(self._context.driver.handle_active_message, self))

    def handle_shutdown(self) -> None:
        self.closing.end_sending(f"{self.name} is shutting down, and takes no new messages")

    def handle_end(self, error: Error) -> None:
        self.closing.handle_peer_end(error)

    def log(self, level: str, event: str, **fields: object) -> None:
        self._context.log(level, event, **self.log_fields, **fields)

    def _pack(self, kind: int, number: int) -> bytes:
        return datagrams.pack(kind, self.generation, self.peer.connection_id, number)

    def _refused(self, error: Error | None) -> Operation:
        operation = Operation()
        operation.finish(error)
        return operation

    def _select(self) -> Selection:
        size = min(self.local.max_datagram, self.peer.max_datagram)
        config, same_host = self._context.config, self.path.route.same_host
        return select(config, same_host, size, self.peer.max_eager, counted_round_trip(self.path))

    def _follow_round_trip(self) -> None:
        """On a long path a rendezvous costs more, so larger messages go eagerly."""
        if counted_round_trip(self.path) != self.selection.round_trip:
            self.selection = self._select()
            self._sender.use_selection(self.selection)

    def _start_sends(self, sends: list[Send], packed: bool, now: float) -> None:
        try:
            for send in sends:
                if self.unreported_reset is None:
                    self._sender.start(send)
                else:
                    send.finish(self.unreported_reset)
        except BrokenStreamError as error:
            self.give_up(error)
            for send in sends:
                send.finish(self.cause)
        self._dispatch(0, packed, now)

    def _dispatch(self, size: int, packed: bool, now: float) -> int:
        """Send at once, or leave it to the next `transmit` unless a whole batch is ready."""
        if not packed:
            self.transmit(now)
            return SENT
        self.wake()
        outbox = self.session.outbox
        # Larger messages are less work for each byte, so their batches can be larger.
        if outbox.backlog < min(BATCH_SIZE + 16 * size, LARGEST_BATCH):
            return SENT
        send_stream = self.epoch.send_stream
        if send_stream.is_contended:  # the peer is never idle, and the next ACK comes with a quota
            if not send_stream.held:
                self.transmit(now, max(self.path.mtu.size - datagrams.HEADER_SIZE, BATCH_SIZE))
            return SENT
        if not send_stream.held:
            self.transmit(now, BATCH_SIZE)
        return HELD_UP if outbox.backlog >= BATCH_SIZE else SENT

    def _flush_at_once(self) -> Operation | None:
        """A flush that is over already, if nothing can be waited for."""
        if self.unreported_reset is not None:
            return self._refused(self.unreported_reset)
        if self.ended or (self._tags.discarded and self.cause is not None):
            return self._refused(
                None if self.closing.flushed and not self._tags.discarded else self.cause
            )
        return None

    def _begin_epoch(self) -> None:
        self.path.restart()
        tls = None if self.tls is None else self.tls.begin_epoch(self)
        self.epoch = Epoch(self._context, self, self.generation, self.path, tls)
        self.session = session = self.epoch.session
        self._sender, self._tags = session.sender, session.receiver.tags
        self.unread = self._tags.queue.recent

    def _transmit_in_transition(self, now: float) -> float:
        if self.ended:
            return math.inf
        if is_closing := self.state in CLOSING:
            self.closing.before_transmit(now)
        deadline = self.resets.transmit(now) if self.resets.waiting else self.epoch.transmit(now, 1)
        if is_closing:
            self.closing.after_transmit(now)
        return min(deadline, self.closing.deadline)

    def _handle_timer(self, now: float) -> None:
        liveness, timers = self._liveness, self._context.timers
        if now >= timers.real_time(liveness.expires_at):
            silence = f"peer_timeout={self._context.config.peer_timeout:g} s"
            self.fail(PeerTimeoutError(f"{self.name} was silent for {silence}"))
            return
        # Repairs back off, so that it can take as long again to find this out.
        if size := self.epoch.send_stream.blocked_size(self._context.config.peer_timeout / 2):
            problem = f"does not carry datagrams of {size} bytes, though smaller ones pass"
            error = PeerTimeoutError(f"the path to {self.name} {problem}")
            self.fail(error, reason=f"the path from there {problem}")
            return
        neighbour = self.path.neighbour
        if neighbour.moved_to is not None and liveness.heard_at < neighbour.moved_at:
            route = neighbour.moved_to  # where another connection found the same socket
            self.handle_stranger(0, self.generation, route.address, route.source, now)
        self.epoch.send_stream.handle_timer(now)
        if (
            now >= liveness.due_at
            and liveness.poll_keepalive(now, timers.clock(now))
            and not self.resets.waiting
        ):
            if liveness.first_asked_at < now:
                self.counters["probes_sent"] += 1
            self.epoch.send_stream.ping(now)
        self.transmit(now)
        if self.state in CLOSING:
            self.closing.handle_timer(now)
        timers.arm(self._timer, min(liveness.due_at, timers.real_time(liveness.expires_at)))
