"""UCX's RC flow control, and its absence: the policies `"window"` and `"none"`.

A grant here checks no resource, so a message may find the queue full. The receiver then refuses it
with an RNR NAK, and ignores the messages behind it. The sender keeps each until it is taken,
pauses, and goes back to the refused one.
"""

import math
from collections import deque
from collections.abc import Callable

from aioucx.config import LEAST_BUDGET, Config
from aioucx.counters import Counters
from aioucx.protocol.flow import (
    MESSAGE_OVERHEAD,
    Budget,
    ReceiveCredit,
    SendCredit,
    unexpected_frame,
)
from aioucx.protocol.operations import Watchers
from aioucx.protocol.outbox import Outbox
from aioucx.wire.frames import (
    CARRIES_GRANT,
    FRAME,
    HARD_REQUEST,
    PURE_GRANT,
    RESUME,
    RNR_NAK,
    SLOT,
    SOFT_REQUEST,
    TAKEN,
    BrokenStreamError,
)

MAX_KEPT = 512 * 1024  # bytes of cost that a sender keeps for a retry, before `send` waits
RETRY_FOR_EVER = 7  # as in InfiniBand verbs


class WindowSendCredit(SendCredit):
    """A count of messages that any grant sets back to full. `None` is an endless one."""

    __slots__ = (
        "_config",
        "_counters",
        "_kept",
        "_kept_cost",
        "_resume_at",
        "_size",
        "_taken",
        "_watchers",
        "owes_grant",
        "retries",
        "window",
    )

    def __init__(
        self, outbox: Outbox, size: int | None, config: Config, counters: Counters
    ) -> None:
        super().__init__(outbox)
        self.window = self._size = size
        self.owes_grant = False  # to the peer, on our next message
        self._config = config
        self._counters = counters
        counters["fc_wnd"] = size or 0
        self._kept: deque[bytes] = deque()
        self._kept_cost = self._taken = self.retries = 0
        self._watchers = Watchers()
        self._resume_at = math.inf

    def pay(self, cost: int) -> int | None:
        # Only a whole frame can be refused and sent again, and it must fit the least budget. So a
        # larger message is announced.
        return self._pay_frame() if cost <= LEAST_BUDGET else None

    def pay_announcement(self, channel: int) -> int | None:
        return self._pay_frame()

    def write(self, frame: bytes) -> None:
        self._kept.append(frame)
        self._kept_cost += len(frame) + MESSAGE_OVERHEAD
        if not self.paused:
            super().write(frame)

    def after_taken(self, callback: Callable[[], None]) -> None:
        if self._kept:
            self._watchers.add(self._taken + len(self._kept), callback)
        else:
            callback()

    def forget(self, callback: Callable[[], None]) -> None:
        self._watchers.forget(callback)

    @property
    def oldest_untaken(self) -> int | None:
        return self._taken if self._kept else None

    def handle_grant(self) -> None:
        self.window = self._size
        self._counters["fc_wnd"] = self._size or 0
        self._outbox.wake()

    def handle_frame(self, code: int, word: int) -> None:
        if code == PURE_GRANT:
            self._counters["rx_pure_grant"] += 1
            self.handle_grant()
        elif code == TAKEN and self._kept:
            self._kept_cost -= len(self._kept.popleft()) + MESSAGE_OVERHEAD
            self._taken += 1
            self.retries = 0
            self._watchers.reach(self._taken)
        elif code == RNR_NAK:
            self._counters["rnr_naks"] += 1
            self.retries += 1
            limit = self._config.rnr_retry_count
            if limit != RETRY_FOR_EVER and self.retries > limit:
                raise BrokenStreamError(
                    f"it had no room for a message within rnr_retry_count={limit}"
                )
            self.paused = True
            self._outbox.wake()
        else:
            raise unexpected_frame(code)

    def poll_timer(self, now: float) -> float:
        if now >= self._resume_at:
            self.paused, self._resume_at = False, math.inf
            super().write(b"".join((FRAME.pack(RESUME, 0, 0), *self._kept)))
        elif self.paused:
            self._resume_at = min(self._resume_at, now + self._config.rnr_timeout)
        return self._resume_at

    def _pay_frame(self) -> int | None:
        if self.window == 0 or self._kept_cost >= MAX_KEPT:
            return None
        flags = 0
        if self.owes_grant:
            self.owes_grant, flags = False, CARRIES_GRANT
            self._counters["tx_grant"] += 1
        if self.window is not None and self._size is not None:
            self._counters["fc_wnd"] = self.window = self.window - 1
            if self.window == int(self._size * self._config.fc_hard_thresh):
                flags |= HARD_REQUEST
                self._counters["tx_hard_req"] += 1
            elif self.window == int(self._size * self._config.fc_soft_thresh):
                flags |= SOFT_REQUEST
                self._counters["tx_soft_req"] += 1
            if not self.window:
                self._counters["no_cred"] += 1
        return flags


class WindowReceiveCredit(ReceiveCredit):
    """Grants whenever it is asked, and refuses what does not fit in the shared receive queue."""

    __slots__ = ("_counters", "_queue_length", "_reverse", "refusing")

    def __init__(
        self,
        budget: Budget,
        outbox: Outbox,
        reverse: SendCredit,
        config: Config,
        counters: Counters,
    ) -> None:
        super().__init__(budget, outbox)
        self._reverse = reverse if isinstance(reverse, WindowSendCredit) else None
        self._queue_length = config.rx_queue_len
        self._counters = counters
        self.refusing = False

    def admit(self, flags: int, cost: int, expected: bool) -> bool:
        if flags & SLOT:
            raise unexpected_frame(flags)
        if self.refusing:
            return False
        if not expected and not (
            self._budget.queued_messages < self._queue_length and self._fits(cost)
        ):
            self.refusing = True
            self._counters["rnr_naks"] += 1
            self._outbox.write_control(RNR_NAK)
            return False
        if cost:
            self._budget.queued_messages += 1
            self._enqueue(cost)
        self._outbox.write_control(TAKEN)
        if flags:
            self._handle_flags(flags)
        return True

    def reserve(self, cost: int) -> bool:
        if fits := self._fits(cost):
            self._enqueue(cost)
        return fits

    def release(self, cost: int) -> None:
        self.queued -= cost
        self._budget.queued -= cost
        self._budget.queued_messages -= 1
        self.pull()

    def handle_demand(self, cost: int, far: bool) -> None:
        self.pull()

    def handle_frame(self, code: int, word: int) -> None:
        if code != RESUME:
            raise unexpected_frame(code)
        self.refusing = False

    def close(self) -> None:
        self.refusing = True

    def _fits(self, cost: int) -> bool:
        return self._budget.queued + cost <= self._budget.size

    def _handle_flags(self, flags: int) -> None:
        if flags & HARD_REQUEST:
            self._counters["rx_hard_req"] += 1
            self._counters["tx_pure_grant"] += 1
            self._outbox.write_control(PURE_GRANT)
        if flags & SOFT_REQUEST:
            self._counters["rx_soft_req"] += 1
            if self._reverse is not None:
                self._reverse.owes_grant = True
        if flags & CARRIES_GRANT and self._reverse is not None:
            self._counters["rx_grant"] += 1
            self._reverse.handle_grant()
