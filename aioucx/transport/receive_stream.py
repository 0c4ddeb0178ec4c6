"""The receiving half of the stream: puts datagrams in order, and decides when to acknowledge."""

from collections.abc import Callable

from aioucx.counters import Counters
from aioucx.transport.leases import FIRST_LEASE, Lease, SocketPool, run_charge
from aioucx.transport.long_path import DeliveryRate
from aioucx.transport.path import Path
from aioucx.transport.rtt import ACK_DELAY, ACK_GRID, AT_ONCE, MAX_ACK_DELAY, NEVER
from aioucx.transport.source import Sink
from aioucx.wire.datagrams import (
    ACK_LATER,
    ACK_NOW,
    MAX_SIZE,
    PIECE_HEADER,
    PIECE_SIZE,
    WANT_LEASE,
    WRAP,
    MalformedError,
)
from aioucx.wire.sacks import MAX_OUTSTANDING

PIECED_PSNS = 4  # how far past a gap pieces are kept; the sender repeats the others
_MAX_PIECES = -(-MAX_SIZE // PIECE_SIZE)

Held = dict[int, tuple[int, bytearray, int]]
"""What waits for a gap to fill. By first PSN: how many PSNs, their payload, and their charge."""


class ReceiveStream:
    """Hands each byte to its sink once, in order."""

    __slots__ = (
        "_arrived",
        "_counters",
        "_held",
        "_held_charge",
        "_path",
        "_pieces",
        "_pool",
        "_rate",
        "_sink",
        "_wake",
        "ack_at",
        "expected",
        "lease",
        "ping",
    )

    def __init__(
        self,
        first_psn: int,
        pool: SocketPool,
        path: Path,
        counters: Counters,
        sink: Sink,
        wake: Callable[[], None],
    ) -> None:
        self.expected = first_psn  # wrapped, as on the wire
        self.ack_at = NEVER
        self.ping = 0  # the serial number to echo
        self.lease = Lease(self.ack_soon)
        self._pool = pool
        self._path = path
        self._counters = counters
        self._sink = sink
        self._wake = wake
        self._arrived = 0  # a bitmap of the PSNs beyond the gap; bit 0 is `expected`
        self._held: Held | None = None
        self._held_charge = 0
        self._rate: DeliveryRate | None = None  # on a long path
        self._pieces: dict[int, dict[int, bytearray]] | None = None

    def handle_data(
        self, flags: int, psn: int, data: bytearray, start: int, end: int, step: int, now: float
    ) -> None:
        """Take the payload of one or more consecutive PSNs, with `step` bytes to each."""
        count = 1 if end - start <= step else -(-(end - start) // step)
        self._pool.received += end - start
        if psn != self.expected or self._arrived:
            self.ack_at = min(self.ack_at, now + ACK_DELAY)
            self._handle_disorder(flags, psn, count, data, start, end, step, now)
            return
        self.expected = (psn + count) & WRAP
        if flags & WANT_LEASE or self._pool.waiting or self._rate is not None:
            cost = run_charge(end - start, step)
            self._account(flags, cost, cost, now)
        else:
            self.lease.silent_sweeps = 0
        if flags & ACK_NOW:
            self.ack_soon()
        elif not flags & ACK_LATER:
            if now + ACK_DELAY < self.ack_at:
                self.ack_at = now + ACK_DELAY
        elif self.ack_at == NEVER:
            self.ack_at = (now + MAX_ACK_DELAY) // ACK_GRID * ACK_GRID
        self._sink.feed(data, start, end)

    def handle_piece(self, flags: int, psn: int, body: bytearray, now: float) -> None:
        if len(body) <= PIECE_HEADER.size:
            raise MalformedError("an empty piece")
        index, count = PIECE_HEADER.unpack_from(body)
        if not index < count <= _MAX_PIECES or len(body) > PIECE_HEADER.size + PIECE_SIZE:
            raise MalformedError("a piece out of range")
        begun = self._pieces or {}
        begun = self._pieces = {each: begun[each] for each in begun if self._is_near(each)}
        self.ack_soon()
        if self._is_near(psn):
            pieces = begun.setdefault(psn, {})
            pieces[index] = body[PIECE_HEADER.size :]
            if len(pieces) == count:
                data = bytearray().join(piece for _, piece in sorted(begun.pop(psn).items()))
                self.handle_data(flags, psn, data, 0, len(data), len(data), now)

    def handle_release(self, next_psn: int) -> None:
        if next_psn == self.expected:  # otherwise the sender has gone on since
            self._pool.release(self.lease)

    def ack_soon(self) -> None:
        self.ack_at = AT_ONCE
        self._wake()

    def piggyback(self) -> int:
        """The cumulative ACK for a DATA datagram, which may make a separate ACK needless."""
        if not (self._arrived or self.ping or self._pool.waiting):
            self.ack_at = NEVER
        return self.expected

    def poll_ack(self) -> tuple[int, bool, int]:
        """For an ACK datagram: the PING to echo, whether it is contended, and the bitmap."""
        ping, self.ping, self.ack_at = self.ping, 0, NEVER
        return ping, bool(self._pool.waiting), self._arrived

    def close(self) -> None:
        self._pool.reordered -= self._held_charge
        self._held_charge = 0
        self._held = self._pieces = None
        self._pool.release(self.lease)

    def _is_near(self, psn: int) -> bool:
        return (psn - self.expected) & WRAP < PIECED_PSNS

    def _account(self, flags: int, arrived: int, delivered: int, now: float) -> None:
        """Renew the lease, after so much charge has left the socket and so much was delivered."""
        pool, lease = self._pool, self.lease
        pool.handle_read(lease, delivered, flags & WANT_LEASE != 0)
        if self._rate is not None:
            self._rate.handle_arrival(arrived, now)
            if lease.offer or flags & WANT_LEASE:
                # What waits behind a gap is unacknowledged, but has left the path and the socket.
                pool.stretch(lease, self._rate.path_charge + self._held_charge)
        elif lease.used >= FIRST_LEASE or pool.waiting:
            self._path.handle_bulk(now)
            if self._path.is_proven_long:
                self._rate = DeliveryRate(self._path.rtt, now)
        if not pool.waiting:
            return
        if lease not in pool.large or not lease.size:
            self.ack_soon()
        elif self.ack_at != AT_ONCE:  # one ACK will do for the quota, unless its data stops
            self.ack_at = now + ACK_DELAY

    def _handle_disorder(
        self,
        flags: int,
        psn: int,
        count: int,
        data: bytearray,
        start: int,
        end: int,
        step: int,
        now: float,
    ) -> None:
        distance = (psn - self.expected) & WRAP
        if flags & ACK_NOW or distance != self._arrived.bit_length():  # else it tells nothing new
            self.ack_soon()
        in_window = distance + count <= MAX_OUTSTANDING
        bits = ((1 << count) - 1) << distance if in_window else 0
        if not bits or bits & self._arrived:
            if count == 1:
                self._counters["duplicate_drops"] += 1
                return
            for index, at in enumerate(range(start, end, step)):  # some of a train may be new
                self._handle_disorder(
                    flags, (psn + index) & WRAP, 1, data, at, min(at + step, end), step, now
                )
            return
        cost = run_charge(end - start, step)
        if distance and self._pool.reordered + cost > self._pool.size + self._pool.stretched:
            return  # only lapsed leases can ask for this much; it will be sent again
        self._pool.reordered += cost
        self._held_charge += cost
        if self._held is None:
            self._held = {}
        self._held[psn] = (count, data[start:end], cost)
        if distance > self._arrived.bit_length():
            self._counters["gaps"] += 1
        self._arrived |= bits
        self._account(flags, cost, self._deliver_held(self._held), now)

    def _deliver_held(self, held: Held) -> int:
        freed = 0
        while self._arrived & 1:
            count, data, cost = held.pop(self.expected)
            self.expected = (self.expected + count) & WRAP
            self._arrived >>= count
            self._pool.reordered -= cost
            self._held_charge -= cost
            freed += cost
            self._sink.feed(data, 0, len(data))
        return freed
