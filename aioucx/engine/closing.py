"""How far a close or a shutdown has come, and how long it may still take."""

import math

from aioucx.engine.epoch import Epoch
from aioucx.engine.timers import Timer, Timers
from aioucx.errors import Error
from aioucx.transport.rtt import RoundTrip
from aioucx.wire.datagrams import ACK, KIND_MASK, PIECE, PING

LINGER_PROBES = 128  # probe time-outs for the last ACK: with back-off, seven tries
MAX_LINGER = 2.0  # seconds
LEAST_QUIET = 0.05  # seconds; a peer's loop may take that long to send what it has accepted
BACK_OFF = 3  # a stuck peer's next PING comes within twice its wait so far, plus a margin


class Closing:
    """First the data is flushed, for as long as that makes progress. Then the end lingers."""

    __slots__ = (
        "_limit",
        "_progress",
        "_stalls_at",
        "end_sent",
        "error",
        "lingering",
        "peer_ended",
    )

    def __init__(self) -> None:
        self.end_sent = False  # which says that our data is all acknowledged
        self.peer_ended = False
        self.lingering = False
        self.error: Error | None = None  # a reset that took unacknowledged data with it
        self._limit = self._stalls_at = math.inf
        self._progress: int | None = None

    @property
    def deadline(self) -> float:
        return min(self._limit, self._stalls_at)

    @property
    def is_hurried(self) -> bool:
        return self._limit < self._stalls_at

    def limit_to(self, deadline: float) -> None:
        self._limit = min(self._limit, deadline)

    def watch_flush(self, progress: int, timeout: float, now: float) -> None:
        if progress != self._progress:
            self._progress, self._stalls_at = progress, now + timeout

    def linger(self, rtt: RoundTrip, now: float) -> None:
        if not self.lingering:
            self.lingering = True
            self._stalls_at = now + min(LINGER_PROBES * rtt.probe_timeout, MAX_LINGER)

    def forgive(self, stall: float) -> None:
        self._stalls_at += stall

    def restart(self) -> None:
        """A new epoch needs its own end marker."""
        self.end_sent = self.lingering = False
        self._progress = None


class QuietWatch:
    """Stands in for the EOF of a peer that lacks the feature, and was sent a STOP instead.

    Its messages end once it has acknowledged that, and then been quiet for two round trips. But
    silence alone may be loss or a blocked loop. So it must also answer a PING in that time, and
    send none, as it does while it has data that we have not acknowledged. Its PINGs come ever
    more rarely, so each lengthens the quiet that is needed.
    """

    __slots__ = (
        "_answered",
        "_epoch",
        "_needed",
        "_progress",
        "_quiet",
        "_rtt",
        "_stop_end",
        "_timer",
        "_timers",
    )

    def __init__(self, timers: Timers, epoch: Epoch, rtt: RoundTrip) -> None:
        self._timers = timers
        self._epoch = epoch
        self._rtt = rtt
        self._timer = Timer(self._handle_timer)
        self._stop_end = epoch.session.outbox.pulled + epoch.session.outbox.backlog  # at most
        self._progress: int | None = None  # as the quiet spell began, if one has
        self._quiet = 0  # spells since then in which it answered
        self._needed = 1
        self._answered = False

    def start(self, now: float) -> None:
        self._timers.arm(self._timer, now + max(2 * self._rtt.probe_timeout, LEAST_QUIET))

    def handle_control(self, kind: int) -> None:
        if kind & KIND_MASK == ACK:
            self._answered = True
        elif kind & KIND_MASK in (PING, PIECE):
            self._needed = BACK_OFF * (self._quiet + 1)

    def cancel(self) -> None:
        self._timer.cancel()

    def _handle_timer(self, now: float, late: float) -> None:
        session = self._epoch.session
        outbox, receiver = session.outbox, session.receiver
        told = outbox.acked >= min(self._stop_end, outbox.pulled + outbox.backlog)
        if not told or receiver.progress != self._progress:
            self._quiet, self._needed = 0, min(self._needed, BACK_OFF)
        elif self._answered and not (receiver.is_fetching or self._epoch.receive_stream.has_gap):
            self._quiet += 1
            if self._quiet >= self._needed:
                receiver.handle_eof(session.eof_error(), fetchable=False)
                return
        self._progress = receiver.progress if told else None
        self._answered = False
        self._epoch.send_stream.ping(now)
        self.start(now)
