"""The sending half of the stream: cuts datagrams as lease and congestion allow; repairs loss."""

from aioucx.counters import Counters
from aioucx.transport.emitter import Emitter
from aioucx.transport.leases import (
    FIRST_LEASE,
    LEASE_TERM,
    SMALL_CHARGE,
    SMALL_SIZE,
    charge,
    largest_within,
    run_charge,
)
from aioucx.transport.path import Path
from aioucx.transport.path_size import MAX_PROBES
from aioucx.transport.rtt import (
    ACK_GRID,
    AT_ONCE,
    GRANULARITY,
    MAX_ACK_DELAY,
    MAX_PROBE_INTERVAL,
    NEVER,
)
from aioucx.transport.scoreboard import BLOCKED_TRIES, Scoreboard
from aioucx.transport.send_lease import IDLE_TIME, SendLease
from aioucx.transport.send_window import SendWindow, SentBatch
from aioucx.transport.source import Source
from aioucx.transport.work import MAX_BYTES, MAX_ITEMS
from aioucx.wire import sacks, trains
from aioucx.wire.datagrams import (
    ACK_LATER,
    ACK_NOW,
    BASE_SIZE,
    DATA,
    HEADER_SIZE,
    PING,
    RELEASE,
    WANT_LEASE,
    WRAP,
    Buffer,
)
from aioucx.wire.sacks import MAX_OUTSTANDING

SMALL_PAYLOAD = SMALL_SIZE - HEADER_SIZE
LONE_PAYLOAD = BASE_SIZE - HEADER_SIZE
LONE_CHARGE = charge(BASE_SIZE)
LATE_ACK_WAIT = MAX_ACK_DELAY + ACK_GRID  # seconds more before a probe, less the rounding
ACK_INTERVAL = 480 * 1024  # bytes between requests for an ACK
BATCH_TRAINS = 8  # trains that share one decision, and one entry in the send window
MAX_UNLEASED = 3  # small datagrams in flight up to which control frames need no lease
OUTAGE_TIMEOUTS = 3  # probe time-outs of silence that make a loss persistent congestion (RFC 9002)
TOO_SOON = 3 / 4  # of the least round trip: an ACK this soon after a repair is for the first try


class SendStream:
    """Gets every byte of `source` to the peer's `ReceiveStream`.

    Attributes:
        held: Whether the last `transmit` left bytes that only an ACK, or the socket, can free.
        repairs_heard: Counts the ACKs that data drew while a loss was open. A large datagram is
            repaired in pieces, of whose arrival nothing else tells.
    """

    __slots__ = (
        "_ack_delayed",
        "_acks_asked",
        "_congestion",
        "_counters",
        "_emitter",
        "_heard",
        "_lease",
        "_mtu",
        "_outage_end",
        "_path",
        "_ping",
        "_ping_psn",
        "_ping_sent_at",
        "_probes",
        "_probing_since",
        "_quota_wait",
        "_resume_at",
        "_rtt",
        "_sample_at",
        "_source",
        "held",
        "probe_at",
        "repairs_heard",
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
        self.held = False
        self.repairs_heard = 0
        self._path = path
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
        self._probing_since = 0.0  # when the first of those left
        self._outage_end = 0  # the PSNs below this were in flight while the peer was long silent
        self._quota_wait = 0.0  # seconds more before a probe, while senders wait for quotas
        self._heard = emitter.receive_stream.expected  # when our last lone datagram left
        self._ack_delayed = False  # whether the oldest batch's ACK may be
        self._ping = 0
        self._ping_psn = first_psn
        self._ping_sent_at: float | None = None

    def take_from(self, source: Source) -> None:
        """Go on with another source, which has taken over the stream's offsets."""
        self._source = source

    def transmit(self, now: float, least: int = 1) -> float:
        """Send what may be sent, while `least` bytes are ready. Return the next deadline."""
        source, window = self._source, self.window
        if least <= source.backlog <= LONE_PAYLOAD and not window.batches:
            if not self.send_lone(now) and source.backlog <= SMALL_PAYLOAD:
                wants_lease = source.expects_bulk and not self._lease.size
                self._send(SMALL_PAYLOAD, SMALL_PAYLOAD, WANT_LEASE if wants_lease else 0, now)
            if not source.backlog:
                return self.probe_at
        self._resume_at, self.held = NEVER, False
        batches, burst_end, gaps = 0, source.pulled + MAX_BYTES, window.gaps
        while source.backlog >= least or (gaps is not None and gaps.lost):
            if (batches := batches + 1) > MAX_ITEMS or source.pulled > burst_end:
                return AT_ONCE
            if self._emitter.link.unsent:  # our caller waits for room in the socket
                self.held = True
                break
            in_flight = window.in_flight
            slots = self._congestion.allowance(in_flight, now)
            if slots <= 0:
                self._resume_at = self._congestion.resume_at(in_flight, now)
                self.held = self._resume_at == NEVER
                break
            if gaps is not None and gaps.lost:
                self._repair(gaps, now)
            elif not self._send_new(slots, in_flight, least, now):
                self.held = True
                break
        if self._acks_asked < source.awaited <= source.pulled:
            self._acks_asked = source.pulled
            if window.batches:
                self._emitter.send_ack(ACK_NOW)
        return self.deadline

    def send_lone(self, now: float) -> bool:
        """Send the backlog if it is a request or a reply: one small datagram, to which no limit
        applies. In a conversation on a clean path, its ACK can wait for the next one back."""
        source, window, path = self._source, self.window, self._path
        size = source.backlog + source.overhead
        if window.batches or size > (SMALL_PAYLOAD if self._lease.contended else LONE_PAYLOAD):
            return False
        if (payload := source.pull_lone()) is None:
            return False
        psn, heard = window.next_psn, self._emitter.receive_stream.expected
        self._ack_delayed = heard != self._heard
        self._heard, self.probe_at = heard, now + self._rtt.probe_timeout
        if self._ack_delayed and now >= path.neighbour.calm_at:
            self._emitter.send(DATA | ACK_LATER, psn, payload)
            self.probe_at = (self.probe_at + LATE_ACK_WAIT) // ACK_GRID * ACK_GRID
        else:
            self._emitter.send(DATA, psn, payload)
            self._ack_delayed = False
        cost = SMALL_CHARGE if size <= SMALL_PAYLOAD else LONE_CHARGE
        window.add(SentBatch(psn, psn + 1, BASE_SIZE, [payload], source.pulled, cost, now))
        return True

    @property
    def deadline(self) -> float:
        gaps, gauge = self.window.gaps, self._path.gauge
        if self.window.batches:
            due = self.probe_at if self.probe_at < self._resume_at else self._resume_at
            if gaps is not None and gaps.lost_at < due:
                due = gaps.lost_at
        elif self._lease.size and not self._source.backlog:
            due = self._lease.used_at + IDLE_TIME + self._rtt.smoothed
        else:
            due = self._resume_at
        return due if gauge is None or due < gauge.due_at else gauge.due_at

    @property
    def is_contended(self) -> bool:
        return self._lease.contended

    @property
    def awaits_quota(self) -> bool:
        """Whether no data will leave for a while, on which an ACK could ride."""
        return self.held and self._lease.contended

    @property
    def has_lease(self) -> bool:
        return self._lease.size > 0

    def blocked_size(self, seconds: float) -> int:
        """The size of a datagram that has not passed for so long, though PINGs do; or else 0."""
        gaps = self.window.gaps
        if gaps is None or gaps.blocked_for < seconds or not gaps.is_blocked:
            return 0
        return min(HEADER_SIZE + len(self.window.payload_of(self.window.acked_psn)), BASE_SIZE)

    def handle_timer(self, now: float) -> None:
        gaps, gauge = self.window.gaps, self._path.gauge
        if (
            gauge is not None
            and now >= gauge.due_at
            and gauge.poll_ping(self._ping + 1, self._emitter.link.drained, now)
        ):
            self.ping(now)
        if self.window.batches:
            if gaps is not None and now >= gaps.lost_at:
                self._handle_lost(gaps.poll_lost(now), now)
            if now >= self.probe_at:
                self._probe(now)
        elif now >= self._lease.used_at + IDLE_TIME + self._rtt.smoothed:
            self._release()

    def ping(self, now: float) -> None:
        """Ask for an ACK. What was sent before and is missing from that ACK is lost."""
        self._ping += 1
        self._ping_psn, self._ping_sent_at = self.window.next_psn, now
        self._emitter.send(PING, self._ping)

    def release_idle_lease(self) -> None:
        """The ACK that `handle_report` has just taken says that others wait for a lease."""
        self._lease.contended = True
        if not self._congestion.has_lost:  # a probe's timer would only wake us between quotas
            self._quota_wait = self._lease.ask_delay
        self._release()

    def copy_borrowed_buffers(self) -> None:
        """Copy what is in flight, so that no caller's buffer is read again."""
        for batch in self.window.batches:
            batch.own()

    def handle_ack(self, ack: int, lease: int, now: float) -> bool:
        """Take a cumulative ACK and the lease beside it. Return whether it could be believed."""
        window = self.window
        count = (ack - window.acked_psn) & WRAP
        if count > window.next_psn - window.acked_psn:
            self._counters["stale_ack_drops"] += 1
            return False
        if lease != self._lease.size:
            self._lease.handle_offer(lease, count > 0, now)
        if count:
            # Karn's rule: an ACK that a probe or a repair drew says nothing of the round trip.
            timeable = now > self._sample_at and not self._probes and window.gaps is None
            if window.gaps is not None:
                self._check_spurious(window.gaps, sacks.first(count), now)
            batch = window.advance(count)
            if self._probes:
                self._probes = 0
                self._rtt.handle_untimed_ack()
            self.probe_at = now + self._rtt.probe_timeout + self._quota_wait
            if self._congestion.in_use:
                self._congestion.handle_delivered(count, window.acked_psn, now)
            if self._mtu.probe_psn is not None and self._mtu.probe_psn < window.acked_psn:
                self._mtu.handle_probe_acked()
            if batch is not None:
                sample = now - batch.sent_at
                # An ACK that was allowed to wait only bounds the round trip.
                if timeable and (not self._ack_delayed or sample < self._rtt.smoothed):
                    self._sample_at = now + GRANULARITY
                    self._rtt.handle_sample(sample)
                    if self._congestion.in_use:
                        self._congestion.handle_sample(sample, window.acked_psn, window.next_psn)
                source, self._ack_delayed = self._source, False
                if source.acked < source.awaited:
                    source.handle_acked(batch.end_offset)
                else:
                    source.acked = batch.end_offset
        return True

    def handle_report(self, ping: int, bitmap: Buffer, now: float) -> None:
        """Take the rest of an ACK datagram whose cumulative ACK was believed."""
        window, lost = self.window, 0
        self._lease.contended, self._quota_wait = False, 0.0
        if not ping and window.gaps is not None:
            self.repairs_heard += 1
        if bitmap and (arrived := sacks.unpack(bitmap, window.next_psn - window.acked_psn)):
            lost = self._handle_sack(window.open_gaps(), arrived, now)
        if ping == self._ping & WRAP and self._ping_sent_at is not None:
            self._rtt.handle_sample(now - self._ping_sent_at)
            self._ping_sent_at, self._probes = None, 0
            self.probe_at = now + self._rtt.probe_timeout
            if self._path.gauge is not None:
                self._path.gauge.handle_answer(self._ping, now)
            if self._ping_psn > window.acked_psn:
                gaps, grace = window.open_gaps(), self._path.reorder_window
                lost |= gaps.handle_ping_answer(self._ping, self._ping_psn, grace, now)
        if lost:
            self._handle_lost(lost, now)

    def _probe(self, now: float) -> None:
        outage = OUTAGE_TIMEOUTS * (self._rtt.probe_timeout + MAX_ACK_DELAY)
        if not self._probes:
            self._probing_since = now
        elif now > self._probing_since + outage:
            self._outage_end = self.window.next_psn
        if self._path.neighbour.poll_probe(self._rtt.probe_timeout, now):
            self._probes += 1
            self._counters["probes_sent"] += 1
            self.probe_at = now + self._rtt.backed_off(self._probes)
            self.ping(now)
        else:  # others are asking the same peer, so wait as long again
            waited = min(now - self.window.batches[0].sent_at, MAX_PROBE_INTERVAL)
            self.probe_at = (now + waited + ACK_GRID) // ACK_GRID * ACK_GRID

    def _handle_sack(self, gaps: Scoreboard, arrived: int, now: float) -> int:
        self._check_spurious(gaps, arrived, now)
        # Where some gap is always open, no cumulative ACK ever gives a round trip.
        if now > self._sample_at and not self._probes:
            psn = gaps.timeable_psn(arrived)
            if psn is not None:
                self._sample_at = now + GRANULARITY
                self._rtt.handle_sample(now - self.window.batch_of(psn).sent_at)
        return gaps.handle_sack(arrived, self.window.next_psn, self._path.reorder_window, now)

    def _handle_lost(self, lost: int, now: float) -> None:
        window, probe_psn = self.window, self._mtu.probe_psn
        if probe_psn is not None and lost >> (probe_psn - window.acked_psn) & 1:
            self._mtu.handle_probe_lost(now)
            lost ^= 1 << (probe_psn - window.acked_psn)  # its size is to blame, not congestion
        if lost:
            self._path.neighbour.handle_loss(now)
            newest = window.acked_psn + lost.bit_length() - 1
            self._path.handle_loss(newest, lost.bit_count(), window.next_psn)
            if window.acked_psn < self._outage_end:  # a peer that was only blocked loses nothing
                self._outage_end = 0
                self._congestion.handle_outage()

    def _check_spurious(self, gaps: Scoreboard, arrived: int, now: float) -> None:
        for psn in gaps.only_late(arrived, now - TOO_SOON * self._rtt.least):
            self._path.handle_spurious_loss(psn, now)

    def _release(self) -> None:
        if self._lease.size and not (self.window.batches or self._source.backlog):
            self._lease.give_up()
            self._emitter.send(RELEASE, self.window.next_psn)

    def _send_new(self, slots: int, in_flight: int, least: int, now: float) -> bool:
        """Send one batch of new bytes, if the lease allows."""
        window, lease, mtu = self.window, self._lease, self._mtu
        backlog = self._source.backlog + self._source.overhead
        slots = min(slots, MAX_OUTSTANDING - (window.next_psn - window.acked_psn))
        if not slots:
            return False
        if not window.batches and now > lease.used_at + LEASE_TERM / 2 + self._rtt.smoothed:
            lease.size = 0  # the peer may have ended the lease
        unused = lease.size - window.charge
        wanted = min(HEADER_SIZE + backlog, mtu.candidate(now))
        stride = wanted if charge(wanted) <= unused else largest_within(unused)
        # No ACK will add to a quota, so that is used up.
        worthwhile = stride and (unused >= lease.size // 4 or lease.contended)
        if stride < wanted and not worthwhile:
            return self._ask_for_lease(now)
        step, each = stride - HEADER_SIZE, charge(stride)
        needed, rest = divmod(backlog, step)
        needed += rest >= least  # a small rest can wait for company, too
        count, ready = 1, max(min(needed, unused // each), 1)
        if stride > mtu.size:
            mtu.handle_probe_sent(window.next_psn, stride)
        elif stride == mtu.size and ready > 1:
            half = int(self._congestion.window + 1) // 2  # so that both sides work at once
            count = min(slots, half, ready, BATCH_TRAINS * trains.longest(stride))
        self._congestion.handle_demand(in_flight, count, ready)
        flags = ACK_NOW if self._congestion.in_use or stride > mtu.size else 0
        unused -= count * each
        if unused < SMALL_CHARGE if lease.contended else 2 * unused < lease.size:
            flags |= WANT_LEASE
        if self._source.pulled >= FIRST_LEASE:
            self._path.handle_bulk(now)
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
        overdue = end - self._acks_asked >= ACK_INTERVAL and not self._lease.contended
        if flags or start < source.awaited <= end or overdue:
            flags |= ACK_NOW
            self._acks_asked = end
        size = sum(map(len, parts)) if source.overhead else end - start
        self._emitter.send_data(flags, psn, parts, size, step)
        # The books are kept afterwards, while the peer is already at work.
        window.add(
            SentBatch(psn, psn - (-size // step), step, parts, end, run_charge(size, step), now)
        )
        self._lease.handle_sent(flags & WANT_LEASE != 0, now)
        if not self._probes:
            self.probe_at = now + self._rtt.probe_timeout + self._quota_wait
        if psn == self._mtu.probe_psn:
            self._mtu.handle_probe_sent(psn, max(HEADER_SIZE + size, self._mtu.size))

    def _repair(self, gaps: Scoreboard, now: float) -> None:
        psn, tries = gaps.pop_lost(self.window.next_psn, self._ping, now)
        payload = self.window.payload_of(psn)
        self._counters["retransmits"] += 1
        size = HEADER_SIZE + len(payload)
        if tries >= MAX_PROBES and BASE_SIZE < size <= self._mtu.size:
            self._mtu.handle_black_hole()
        if size > self._mtu.size:
            self._congestion.handle_sent(self._emitter.send_pieces(psn, payload, tries))
        else:
            self._congestion.handle_sent(1)
            self._emitter.send_data(ACK_NOW, psn, [payload], len(payload), len(payload))
        self.probe_at = now + self._rtt.backed_off(max(self._probes, tries - BLOCKED_TRIES))
