"""The sending half of the stream: cuts datagrams as room and congestion allow, and repairs loss."""

from typing import Protocol

from aioucx.stats import Counters
from aioucx.transport.congestion import Congestion
from aioucx.transport.emitter import Emitter
from aioucx.transport.inflow import AT_ONCE, NEVER
from aioucx.transport.path import MAX_PROBES, PathSize
from aioucx.transport.rtt import GRANULARITY, RoundTrip
from aioucx.transport.send_window import MAX_OUTSTANDING, Run, SendWindow
from aioucx.transport.socket_room import (
    IDLE_TIME,
    LEASE_TERM,
    SMALL_CHARGE,
    SMALL_SIZE,
    RoomAccount,
    charge,
    largest_within,
    run_charge,
)
from aioucx.wire import trains
from aioucx.wire.datagrams import (
    ACK_NOW,
    BASE_SIZE,
    HEADER_SIZE,
    PING,
    RELEASE,
    WANT_ROOM,
    WRAP,
    Buffer,
    MalformedError,
)

SMALL_PAYLOAD = SMALL_SIZE - HEADER_SIZE
ACK_INTERVAL = 480 * 1024  # bytes between requests for an ACK
RUN_TRAINS = 8  # trains that share one decision, and one entry in the send window
MAX_RUNS = 16  # in one `transmit`, to keep a loop turn short
MAX_BURST = 800 * 1024  # bytes in one, for the same reason
MAX_UNLEASED = 3  # small datagrams in flight up to which control frames need no room


class Source(Protocol):
    """Where the stream's bytes come from."""

    backlog: int  # how many are ready
    pulled: int  # how many were taken so far
    acked: int  # how many have arrived
    awaited: int  # somebody waits for the ACK of the stream up to this offset
    urgent: bool  # control frames are among them
    expects_bulk: bool  # an announcement is among them, so socket room will be needed

    def pull(self, limit: int) -> list[Buffer]: ...

    def pull_lone(self) -> bytearray | None:
        """The whole backlog, if it is only messages that nobody waits on."""

    def handle_acked(self, offset: int) -> None: ...


class Outflow:
    """Gets every byte of `source` to the peer's `Inflow`."""

    __slots__ = (
        "_acks_asked",
        "_congestion",
        "_counters",
        "_emitter",
        "_path",
        "_ping",
        "_ping_psn",
        "_ping_sent_at",
        "_probes",
        "_resume_at",
        "_room",
        "_rtt",
        "_sample_at",
        "_source",
        "probe_at",
        "window",
    )

    def __init__(
        self,
        first_psn: int,
        source: Source,
        emitter: Emitter,
        rtt: RoundTrip,
        path: PathSize,
        counters: Counters,
    ) -> None:
        self.window = SendWindow(first_psn)
        self.probe_at = NEVER
        self._source = source
        self._emitter = emitter
        self._rtt = rtt
        self._path = path
        self._counters = counters
        self._congestion = Congestion(rtt)
        self._room = RoomAccount()
        self._resume_at = NEVER
        self._acks_asked = 0  # the stream offset up to which we have asked for an ACK
        self._sample_at = AT_ONCE
        self._probes = 0  # unanswered in a row
        self._ping = 0
        self._ping_psn = first_psn
        self._ping_sent_at: float | None = None
        path.probe_psn = None  # the path outlives an epoch, but a probe does not

    def transmit(self, now: float, least: int = 1) -> float:
        """Send what may be sent, while `least` bytes are ready. Return the next deadline."""
        source, window = self._source, self.window
        if least <= source.backlog <= SMALL_PAYLOAD and not window.runs:
            # A request or a reply: no limit applies to a lone small datagram.
            if not self.send_lone(now):
                wants_room = source.expects_bulk and not self._room.room
                self._send(SMALL_PAYLOAD, SMALL_PAYLOAD, WANT_ROOM if wants_room else 0, now)
            if not source.backlog:
                return self.probe_at
        self._resume_at = NEVER
        runs, burst_end = 0, source.pulled + MAX_BURST
        while window.lost or source.backlog >= least:
            if (runs := runs + 1) > MAX_RUNS or source.pulled > burst_end:
                return AT_ONCE
            in_flight = window.in_flight
            slots = self._congestion.allowance(in_flight, now)
            if slots <= 0:
                self._resume_at = self._congestion.resume_at(in_flight, now)
                break
            if window.lost:
                self._repair(now)
            elif not self._send_new(slots, in_flight, least, now):
                break
        if self._acks_asked < source.awaited <= source.pulled:
            self._acks_asked = source.pulled
            if window.runs:
                self._emitter.send_ack(ACK_NOW)
        return self.deadline

    def send_lone(self, now: float) -> bool:
        """Send the backlog if it is one small datagram that needs no lease or flag.

        This is `transmit` for a request or a reply, flattened because it sets the round trip.
        """
        source, window = self._source, self.window
        if window.runs or source.backlog > SMALL_PAYLOAD or not (payload := source.pull_lone()):
            return False
        psn = window.next_psn
        self._emitter.send_small(psn, payload)
        window.add(Run(psn, psn + 1, BASE_SIZE, [payload], source.pulled, SMALL_CHARGE, now))
        self.probe_at = now + self._rtt.probe_timeout
        return True

    @property
    def deadline(self) -> float:
        if self.window.runs:
            return min(self.probe_at, self._resume_at)
        if self._room.room and not self._source.backlog:
            return self._room.used_at + IDLE_TIME + self._rtt.smoothed
        return self._resume_at

    def handle_timer(self, now: float) -> None:
        if self.window.runs:
            if now >= self.probe_at:
                self._probes += 1
                self.probe_at = now + self._rtt.backed_off(self._probes)
                self.ping(now)
        elif now >= self.deadline:
            self.release_idle_room()

    def ping(self, now: float) -> None:
        """Ask for an ACK. What was sent before and is missing from that ACK is lost."""
        self._ping += 1
        self._ping_psn, self._ping_sent_at = self.window.next_psn, now
        self._emitter.send(PING, self._ping)

    def release_idle_room(self) -> None:
        if self._room.room and not (self.window.runs or self._source.backlog):
            self._room.give_up()
            self._emitter.send(RELEASE, self.window.next_psn)

    def own_payloads(self) -> None:
        """Copy what is in flight, so that no caller's buffer is read again."""
        for run in self.window.runs:
            run.own()

    def handle_ack(self, ack: int, room: int, now: float) -> bool:
        """Take a cumulative ACK and the room beside it. Return whether it could be believed."""
        window = self.window
        count = (ack - window.acked_psn) & WRAP
        if count > window.next_psn - window.acked_psn:
            self._counters["stale_ack_drops"] += 1
            return False
        if room != self._room.room:
            self._room.handle_offer(room, count > 0, now)
        if count:
            # Karn's rule: an ACK that a probe or a repair drew says nothing of the round trip.
            timeable = now > self._sample_at and not (self._probes or window.recovering)
            run = window.advance(count)
            self._probes = 0
            self.probe_at = now + self._rtt.probe_timeout
            if self._congestion.in_use:
                self._congestion.handle_delivered(count, window.acked_psn)
            if self._path.probe_psn is not None and self._path.probe_psn < window.acked_psn:
                self._path.handle_probe_acked()
            if run is not None:
                if timeable:
                    self._sample_at = now + GRANULARITY
                    self._rtt.handle_sample(now - run.sent_at)
                source = self._source
                if source.acked < source.awaited:
                    source.handle_acked(run.end_offset)
                else:
                    source.acked = run.end_offset
        return True

    def handle_report(self, ping: int, bitmap: Buffer, now: float) -> None:
        """Take the rest of an ACK datagram whose cumulative ACK was believed."""
        window, lost = self.window, 0
        if bitmap:
            arrived = int.from_bytes(bitmap, "little")
            if arrived & 1 or arrived.bit_length() > window.next_psn - window.acked_psn:
                raise MalformedError("a selective ACK outside the window")
            lost = window.handle_sack(arrived)
        if ping == self._ping & WRAP and self._ping_sent_at is not None:
            self._rtt.handle_sample(now - self._ping_sent_at)
            self._ping_sent_at, self._probes = None, 0
            self.probe_at = now + self._rtt.probe_timeout
            lost |= window.handle_ping_answer(self._ping, self._ping_psn)
        probe_psn = self._path.probe_psn
        if lost and probe_psn is not None and lost >> (probe_psn - window.acked_psn) & 1:
            self._path.handle_probe_lost(now)
            lost ^= 1 << (probe_psn - window.acked_psn)  # its size is to blame, not congestion
        if lost:
            self._congestion.handle_loss(window.acked_psn + lost.bit_length() - 1, window.next_psn)

    def _send_new(self, slots: int, in_flight: int, least: int, now: float) -> bool:
        """Send one run of new bytes, if socket room allows."""
        window, account, path = self.window, self._room, self._path
        slots = min(slots, MAX_OUTSTANDING - (window.next_psn - window.acked_psn))
        if not slots:
            return False
        if not window.runs and now > account.used_at + LEASE_TERM / 2 + self._rtt.smoothed:
            account.room = 0  # the peer may have ended the lease
        room = account.room - window.charge
        wanted = min(HEADER_SIZE + self._source.backlog, path.candidate(now))
        stride = wanted if charge(wanted) <= room else largest_within(room)
        worthwhile = stride and room >= account.room // 4
        if stride < wanted and not worthwhile:
            return self._ask_for_room(now)
        step, count = stride - HEADER_SIZE, 1
        if stride > path.size:
            path.handle_probe_sent(window.next_psn, stride)
        elif stride == path.size and self._source.backlog > step:
            needed, rest = divmod(self._source.backlog, step)
            needed += rest >= least  # a small rest can wait for company, too
            half = int(self._congestion.window + 1) // 2  # so that both sides work at once
            count = min(
                slots, half, room // charge(stride), RUN_TRAINS * trains.longest(stride), needed
            )
        self._congestion.in_use = 2 * (in_flight + count) > self._congestion.window
        flags = ACK_NOW if self._congestion.in_use or stride > path.size else 0
        if 2 * (window.charge + count * charge(stride)) > account.room:
            flags |= WANT_ROOM
        self._congestion.handle_sent(count)
        self._send(count * step, step, flags, now)
        return True

    def _ask_for_room(self, now: float) -> bool:
        """Send a small datagram on the peer's reserve, which is the way to ask."""
        account, unleased = self._room, self.window.charge - self._room.room
        if account.asked and not (self._source.urgent and unleased < MAX_UNLEASED * SMALL_CHARGE):
            if self.window.runs:
                return False
            if now < account.ask_at:
                self._resume_at = account.ask_at
                return False
        self._send(SMALL_PAYLOAD, SMALL_PAYLOAD, WANT_ROOM, now)
        return True

    def _send(self, limit: int, step: int, flags: int, now: float) -> None:
        source, window = self._source, self.window
        start, psn = source.pulled, window.next_psn
        parts = source.pull(limit)
        end = source.pulled
        if flags or start < source.awaited <= end or end - self._acks_asked >= ACK_INTERVAL:
            flags |= ACK_NOW
            self._acks_asked = end
        size = end - start
        self._emitter.send_data(flags, psn, parts, size, step)
        # The books are kept afterwards, while the peer is already at work.
        window.add(Run(psn, psn - (-size // step), step, parts, end, run_charge(size, step), now))
        self._room.handle_sent(flags & WANT_ROOM != 0, now)
        if not self._probes:
            self.probe_at = now + self._rtt.probe_timeout
        if psn == self._path.probe_psn:
            self._path.handle_probe_sent(psn, max(HEADER_SIZE + size, self._path.size))

    def _repair(self, now: float) -> None:
        psn, payload, tries = self.window.pop_lost(self._ping)
        self._counters["retransmits"] += 1
        size = HEADER_SIZE + len(payload)
        if tries >= MAX_PROBES and BASE_SIZE < size <= self._path.size:
            self._path.handle_black_hole()
        if size > self._path.size:
            self._congestion.handle_sent(self._emitter.send_pieces(psn, payload, tries))
        else:
            self._congestion.handle_sent(1)
            self._emitter.send_data(ACK_NOW, psn, [payload], len(payload), len(payload))
        self.probe_at = now + self._rtt.backed_off(self._probes)
