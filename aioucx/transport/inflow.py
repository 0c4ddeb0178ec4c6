"""The receiving half of the stream: puts datagrams in order, and decides when to acknowledge."""

import math
from collections.abc import Callable

from aioucx.stats import Counters
from aioucx.transport.leases import Lease, SocketPool, run_charge
from aioucx.transport.rtt import ACK_DELAY
from aioucx.transport.send_window import MAX_OUTSTANDING
from aioucx.wire.datagrams import (
    ACK_NOW,
    MAX_SIZE,
    PIECE_HEADER,
    PIECE_SIZE,
    WANT_LEASE,
    WRAP,
    MalformedError,
)

NEVER = math.inf
AT_ONCE = -math.inf
PIECED_PSNS = 4  # how far past a gap pieces are kept; the sender repeats the others
_MAX_PIECES = -(-MAX_SIZE // PIECE_SIZE)


class Inflow:
    """Hands each byte to `deliver` once, in order."""

    __slots__ = (
        "_arrived",
        "_counters",
        "_deliver",
        "_held",
        "_pieces",
        "_pool",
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
        counters: Counters,
        deliver: Callable[[bytearray, int, int], None],
        wake: Callable[[], None],
    ) -> None:
        self.expected = first_psn  # wrapped, as on the wire
        self.ack_at = NEVER
        self.ping = 0  # the serial number to echo
        self.lease = Lease(self.ack_soon)
        self._pool = pool
        self._counters = counters
        self._deliver = deliver
        self._wake = wake
        self._arrived = 0  # a bitmap of the PSNs beyond the gap; bit 0 is `expected`
        self._held: dict[int, tuple[int, bytearray, int]] = {}  # PSN to count, payload, charge
        self._pieces: dict[int, dict[int, bytearray]] = {}

    def handle_data(
        self, flags: int, psn: int, data: bytearray, start: int, end: int, step: int, now: float
    ) -> None:
        """Take the payload of one or more consecutive PSNs, with `step` bytes to each."""
        count = 1 if end - start <= step else -(-(end - start) // step)
        if psn != self.expected or self._arrived:
            self.ack_at = min(self.ack_at, now + ACK_DELAY)
            self._handle_disorder(flags, psn, count, data, start, end, step)
            return
        self.expected = (psn + count) & WRAP
        if flags & WANT_LEASE or self._pool.waiting:
            self._account(flags, run_charge(end - start, step))
        else:
            self.lease.silent_sweeps = 0
        if flags & ACK_NOW:
            self.ack_soon()
        elif self.ack_at == NEVER:
            self.ack_at = now + ACK_DELAY
        self._deliver(data, start, end)

    def handle_piece(self, flags: int, psn: int, body: bytearray, now: float) -> None:
        if len(body) <= PIECE_HEADER.size:
            raise MalformedError("an empty piece")
        index, count = PIECE_HEADER.unpack_from(body)
        if not index < count <= _MAX_PIECES or len(body) > PIECE_HEADER.size + PIECE_SIZE:
            raise MalformedError("a piece out of range")
        self._pieces = {each: self._pieces[each] for each in self._pieces if self._is_near(each)}
        self.ack_soon()
        if self._is_near(psn):
            pieces = self._pieces.setdefault(psn, {})
            pieces[index] = body[PIECE_HEADER.size :]
            if len(pieces) == count:
                data = bytearray().join(piece for _, piece in sorted(self._pieces.pop(psn).items()))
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

    def poll_ack(self) -> tuple[int, bool, bytes]:
        """For an ACK datagram: the PING to echo, whether room is contended, and the bitmap."""
        ping, self.ping, self.ack_at = self.ping, 0, NEVER
        bitmap = self._arrived.to_bytes(-(-self._arrived.bit_length() // 8), "little")
        return ping, bool(self._pool.waiting), bitmap

    def close(self) -> None:
        self._pool.reordered -= sum(cost for _, _, cost in self._held.values())
        self._held.clear()
        self._pieces.clear()
        self._pool.release(self.lease)

    def _is_near(self, psn: int) -> bool:
        return (psn - self.expected) & WRAP < PIECED_PSNS

    def _account(self, flags: int, cost: int) -> None:
        self._pool.handle_read(self.lease, cost, bool(flags & WANT_LEASE))
        if self._pool.waiting:
            self.ack_soon()

    def _handle_disorder(
        self, flags: int, psn: int, count: int, data: bytearray, start: int, end: int, step: int
    ) -> None:
        distance = (psn - self.expected) & WRAP
        if flags & ACK_NOW or distance != self._arrived.bit_length():  # else it tells nothing new
            self.ack_soon()
        bits = ((1 << count) - 1) << distance if distance + count <= MAX_OUTSTANDING else 0
        if not bits or bits & self._arrived:
            if count == 1:
                self._counters["duplicate_drops"] += 1
                return
            for index, at in enumerate(range(start, end, step)):  # some of a train may be new
                self._handle_disorder(
                    flags, (psn + index) & WRAP, 1, data, at, min(at + step, end), step
                )
            return
        cost = run_charge(end - start, step)
        if distance and self._pool.reordered + cost > self._pool.size:
            return  # only lapsed leases can ask for this much; it will be sent again
        self._pool.reordered += cost
        self._held[psn] = (count, data[start:end], cost)
        self._arrived |= bits
        self._account(flags, self._deliver_held())

    def _deliver_held(self) -> int:
        freed = 0
        while self._arrived & 1:
            count, data, cost = self._held.pop(self.expected)
            self.expected = (self.expected + count) & WRAP
            self._arrived >>= count
            self._pool.reordered -= cost
            freed += cost
            self._deliver(data, 0, len(data))
        return freed
