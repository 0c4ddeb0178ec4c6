"""The interface of a flow-control policy, and the budget that every policy draws on.

A policy has two halves: a `SendCredit` at the sender and a `ReceiveCredit` at the receiver. The
receiver's setting picks the pair, since it is the receiver's memory.
"""

import math
from collections.abc import Callable

from aioucx.protocol.outbox import Outbox
from aioucx.wire.frames import BrokenStreamError

MESSAGE_OVERHEAD = 448  # bytes of objects and index entries that an unread message takes
FLOOR = 3 * 1024  # reserved for each endpoint on admission: its slots and its least credit
SLOTS = 8  # announcements that an endpoint can make however full the budget is
LEAST_CREDIT = 512
MAX_CREDIT = 2**56  # more than any memory, and small enough for the books to fit C integers


class Budget:
    """The memory that one worker has for unread messages, in bytes."""

    __slots__ = ("endpoints", "free", "peak", "queued", "queued_messages", "size")

    def __init__(self, size: int) -> None:
        self.size = min(size, MAX_CREDIT)
        self.free = self.size  # neither a floor nor part of a share
        self.endpoints = 0
        self.queued = 0  # by unread messages
        self.queued_messages = 0  # counted by the policies that have a limit on it
        self.peak = 0

    def admit(self) -> bool:
        """Reserve a new endpoint's floor, if the budget has one left."""
        if self.free < FLOOR:
            return False
        self.free -= FLOOR
        self.endpoints += 1
        return True

    def dismiss(self) -> None:
        self.free += FLOOR
        self.endpoints -= 1


class SendCredit:
    """What the sender may send. Paying returns the flags for the frame, or `None` for "not now"."""

    __slots__ = ("_outbox", "available", "paused")

    def __init__(self, outbox: Outbox) -> None:
        self.available = 0  # bytes of cost that the sender may take from here without a call
        self.paused = False  # whether `poll_timer` has work
        self._outbox = outbox

    def pay(self, cost: int) -> int | None:
        """Pay for an eager message."""
        raise NotImplementedError

    def pay_push(self, cost: int, keep: int) -> bool:
        """Pay for an eager message whose chunks follow unasked, if that leaves `keep`."""
        return False

    def pay_announcement(self, channel: int) -> int | None:
        """Pay for announcing a rendezvous, or an eager message that is deferred."""
        raise NotImplementedError

    def report_blocked(self, cost: int) -> None:
        """A message that may not wait could not be paid for."""

    def handle_frame(self, code: int, word: int) -> None:
        raise NotImplementedError

    def write(self, frame: bytes) -> None:
        """Send a frame that keeps its place among the messages."""
        self._outbox.write_message(frame)

    def after_taken(self, callback: Callable[[], None]) -> None:
        """Call back when the peer can no longer refuse what has been written."""
        callback()

    def forget(self, callback: Callable[[], None]) -> None:
        """Undo `after_taken`."""

    @property
    def oldest_untaken(self) -> int | None:
        """The number of the first frame that the peer may still refuse."""
        return None

    def poll_timer(self, now: float) -> float:
        """Do what is due, and return the next deadline."""
        return math.inf


class ReceiveCredit:
    """What the receiver keeps for one peer."""

    __slots__ = ("_budget", "_outbox", "pull", "queued")

    def __init__(self, budget: Budget, outbox: Outbox) -> None:
        self.queued = 0
        self.pull: Callable[[], int] = lambda: 0
        """Pulls the deferred messages that fit, and returns the cost of the next, or 0."""
        self._budget = budget
        self._outbox = outbox

    def admit(self, flags: int, cost: int, expected: bool) -> bool:
        """Charge for an arriving frame, or refuse it. `expected` says that a receive awaits it."""
        raise NotImplementedError

    def admit_batch(self, cost: int) -> bool:
        """Charge for many plain messages at once, if this policy can."""
        return False

    def admit_expected(self, cost: int) -> bool:
        """Charge for a plain message that a receive takes at once, if this policy can."""
        return False

    def reserve(self, cost: int) -> bool:
        """Charge for the bytes of a deferred message, if they fit."""
        raise NotImplementedError

    def release(self, cost: int) -> None:
        """Free all that one message was charged."""
        raise NotImplementedError

    def handle_demand(self, cost: int, far: bool) -> None:
        """A message of this cost had to be deferred. `far` says that the path is a long one."""
        raise NotImplementedError

    def return_slot(self, flags: int) -> int:
        """Free the slot of an announcement with these flags. Return the flags for its answer."""
        return 0

    def handle_frame(self, code: int, word: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The peer sends no more. What is queued stays charged until it is released."""
        raise NotImplementedError

    def _enqueue(self, cost: int) -> None:
        budget = self._budget
        self.queued += cost
        budget.queued += cost
        if budget.queued > budget.peak:
            budget.peak = budget.queued


def unexpected_frame(code: int) -> BrokenStreamError:
    return BrokenStreamError(f"a frame with the code {code:#x} has no meaning here")
