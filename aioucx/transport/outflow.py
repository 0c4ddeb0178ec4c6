"""The sending half of the stream: cuts datagrams as room and congestion allow, and repairs loss."""

from typing import Protocol

from aioucx.stats import Counters
from aioucx.transport.emitter import Emitter
from aioucx.transport.inflow import AT_ONCE, NEVER
from aioucx.transport.leases import (
    IDLE_TIME,
    LEASE_TERM,
    SMALL_CHARGE,
    SMALL_SIZE,
    SendLease,
    charge,
    largest_within,
    run_charge,
)
from aioucx.transport.path import Path
from aioucx.transport.path_size import MAX_PROBES
from aioucx.transport.rtt import GRANULARITY
from aioucx.transport.send_window import MAX_OUTSTANDING, SendWindow, SentBatch
from aioucx.wire import trains
from aioucx.wire.datagrams import (
    ACK_NOW,
    BASE_SIZE,
    HEADER_SIZE,
    PING,
    RELEASE,
    WANT_LEASE,
    WRAP,
    Buffer,
    MalformedError,
)

SMALL_PAYLOAD = SMALL_SIZE - HEADER_SIZE
ACK_INTERVAL = 480 * 1024  # bytes between requests for an ACK
BATCH_TRAINS = 8  # trains that share one decision, and one entry in the send window
MAX_BATCHES = 16  # in one `transmit`, to keep a loop turn short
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
        "_lease",
        "_mtu",
        "_ping",
        "_ping_psn",
        "_ping_sent_at",
        "_probes",
        "_resume_at",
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
        path: Path,
        counters: Counters,
    ) -> None:
        self.window = SendWindow(first_psn)
        self.probe_at = NEVER
        self._source = source
        self._emitter = emitter
        self._rtt = path.rtt
        self._mtu = path.mtu
        self._counters = counters
        self._congestion = path.congestion
        self._lease = SendLease()
        self._resume_at = NEVER
        self._acks_asked = 0  # the stream offset up to which we have asked for an ACK
        self._sample_at = AT_ONCE
        self._probes = 0  # unanswered in a row
        self._ping = 0
        self._ping_psn = first_psn
        self._ping_sent_at: float | None = None

    def transmit(self, now: float, least: int = 1) -> float:
        """Send what may be sent, while `least` bytes are ready. Return the next deadline."""
        source, window = self._source, self.window
        if least <= source.backlog <= SMALL_PAYLOAD and not window.batches:
            # A request or a reply: no limit applies to a lone small datagram.
            if not self.send_lone(now):
                wants_lease = source.expects_bulk and not self._lease.size
                self._send(SMALL_PAYLOAD, SMALL_PAYLOAD, WANT_LEASE if wants_lease else 0, now)
            if not source.backlog:
                return self.probe_at
        self._resume_at = NEVER
        batches, burst_end = 0, source.pulled + MAX_BURST
        while window.lost or source.backlog >= least:
            if (batches := batches + 1) > MAX_BATCHES or source.pulled > burst_end:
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
            if window.batches:
                self._emitter.send_ack(ACK_NOW)
        return self.deadline

    def send_lone(self, now: float) -> bool:
        """Send the backlog if it is one small datagram that needs no lease or flag.

        This is `transmit` for a request or a reply, flattened because it sets the round trip.
        """
        source, window = self._source, self.window
        if window.batches or source.backlog > SMALL_PAYLOAD or not (payload := source.pull_lone()):
            return False
        psn = window.next_psn
        self._emitter.send_small(psn, payload)
        window.add(SentBatch(psn, psn + 1, BASE_SIZE, [payload], source.pulled, SMALL_CHARGE, now))
        self.probe_at = now + self._rtt.probe_timeout
        return True

    @property
    def deadline(self) -> float:
        if self.window.batches:
            return min(self.probe_at, self._resume_at)
        if self._lease.size and not self._source.backlog:
            return self._lease.used_at + IDLE_TIME + self._rtt.smoothed
        return self._resume_at

    def handle_timer(self, now: float) -> None:
        if self.window.batches:
            if now >= self.probe_at:
                self._probes += 1
                self.probe_at = now + self._rtt.backed_off(self._probes)
                self.ping(now)
        elif now >= self.deadline:
            self.release_idle_lease()

    def ping(self, now: float) -> None:
        """Ask for an ACK. What was sent before and is missing from that ACK is lost."""
        self._ping += 1
        self._ping_psn, self._ping_sent_at = self.window.next_psn, now
        self._emitter.send(PING, self._ping)

    def release_idle_lease(self) -> None:
        if self._lease.size and not (self.window.batches or self._source.backlog):
            self._lease.give_up()
            self._emitter.send(RELEASE, self.window.next_psn)

    def copy_borrowed_buffers(self) -> None:
        """Copy what is in flight, so that no caller's buffer is read again."""
        for batch in self.window.batches:
            batch.own()

    def handle_ack(self, ack: int, room: int, now: float) -> bool:
        """Take a cumulative ACK and the room beside it. Return whether it could be believed."""
        window = self.window
        count = (ack - window.acked_psn) & WRAP
        if count > window.next_psn - window.acked_psn:
            self._counters["stale_ack_drops"] += 1
            return False
        if room != self._lease.size:
            self._lease.handle_offer(room, count > 0, now)
        if count:
            # Karn's rule: an ACK that a probe or a repair drew says nothing of the round trip.
            timeable = now > self._sample_at and not (self._probes or window.recovering)
            batch = window.advance(count)
            self._probes = 0
            self.probe_at = now + self._rtt.probe_timeout
            if self._congestion.in_use:
                self._congestion.handle_delivered(count, window.acked_psn)
            if self._mtu.probe_psn is not None and self._mtu.probe_psn < window.acked_psn:
                self._mtu.handle_probe_acked()
            if batch is not None:
                if timeable:
                    self._sample_at = now + GRANULARITY
                    self._rtt.handle_sample(now - batch.sent_at)
                source = self._source
                if source.acked < source.awaited:
                    source.handle_acked(batch.end_offset)
                else:
                    source.acked = batch.end_offset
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
        probe_psn = self._mtu.probe_psn
        if lost and probe_psn is not None and lost >> (probe_psn - window.acked_psn) & 1:
            self._mtu.handle_probe_lost(now)
            lost ^= 1 << (probe_psn - window.acked_psn)  # its size is to blame, not congestion
        if lost:
            self._congestion.handle_loss(window.acked_psn + lost.bit_length() - 1, window.next_psn)

    def _send_new(self, slots: int, in_flight: int, least: int, now: float) -> bool:
        """Send one batch of new bytes, if socket room allows."""
        window, lease, mtu = self.window, self._lease, self._mtu
        slots = min(slots, MAX_OUTSTANDING - (window.next_psn - window.acked_psn))
        if not slots:
            return False
        if not window.batches and now > lease.used_at + LEASE_TERM / 2 + self._rtt.smoothed:
            lease.size = 0  # the peer may have ended the lease
        room = lease.size - window.charge
        wanted = min(HEADER_SIZE + self._source.backlog, mtu.candidate(now))
        stride = wanted if charge(wanted) <= room else largest_within(room)
        worthwhile = stride and room >= lease.size // 4
        if stride < wanted and not worthwhile:
            return self._ask_for_lease(now)
        step, count = stride - HEADER_SIZE, 1
        if stride > mtu.size:
            mtu.handle_probe_sent(window.next_psn, stride)
        elif stride == mtu.size and self._source.backlog > step:
            needed, rest = divmod(self._source.backlog, step)
            needed += rest >= least  # a small rest can wait for company, too
            half = int(self._congestion.window + 1) // 2  # so that both sides work at once
            count = min(
                slots, half, room // charge(stride), BATCH_TRAINS * trains.longest(stride), needed
            )
        self._congestion.in_use = 2 * (in_flight + count) > self._congestion.window
        flags = ACK_NOW if self._congestion.in_use or stride > mtu.size else 0
        if 2 * (window.charge + count * charge(stride)) > lease.size:
            flags |= WANT_LEASE
        self._congestion.handle_sent(count)
        self._send(count * step, step, flags, now)
        return True

    def _ask_for_lease(self, now: float) -> bool:
        """Send a small datagram on the peer's reserve, which is the way to ask."""
        lease, unleased = self._lease, self.window.charge - self._lease.size
        if lease.asked and not (self._source.urgent and unleased < MAX_UNLEASED * SMALL_CHARGE):
            if self.window.batches:
                return False
            if now < lease.ask_at:
                self._resume_at = lease.ask_at
                return False
        self._send(SMALL_PAYLOAD, SMALL_PAYLOAD, WANT_LEASE, now)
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
        window.add(
            SentBatch(psn, psn - (-size // step), step, parts, end, run_charge(size, step), now)
        )
        self._lease.handle_sent(flags & WANT_LEASE != 0, now)
        if not self._probes:
            self.probe_at = now + self._rtt.probe_timeout
        if psn == self._mtu.probe_psn:
            self._mtu.handle_probe_sent(psn, max(HEADER_SIZE + size, self._mtu.size))

    def _repair(self, now: float) -> None:
        psn, payload, tries = self.window.pop_lost(self._ping)
        self._counters["retransmits"] += 1
        size = HEADER_SIZE + len(payload)
        if tries >= MAX_PROBES and BASE_SIZE < size <= self._mtu.size:
            self._mtu.handle_black_hole()
        if size > self._mtu.size:
            self._congestion.handle_sent(self._emitter.send_pieces(psn, payload, tries))
        else:
            self._congestion.handle_sent(1)
            self._emitter.send_data(ACK_NOW, psn, [payload], len(payload), len(payload))
        self.probe_at = now + self._rtt.backed_off(self._probes)
