"""When a server lets a call go on: once it has the memory, and has read any cancellation."""

import asyncio
import itertools
import logging
import math
from collections import OrderedDict

from aioucx.services.tasks import Tasks, catch_up
from aioucx.units import format_size

FREE_SIZE = 1024  # bytes of a request that take less than its call's task, and never wait
STUCK_TIME = 5.0  # seconds without an end of a call, after which one more may start
STALE_TIME = 0.01  # seconds after which the socket is read again before a call starts
_BATCH = 256  # calls that are woken at once, of which all may have to wait again

_log = logging.getLogger("aioucx.rpc")


class Budget:
    """The memory that a server holds for calls.

    Attributes:
        size: The server's `recv_budget`.
        held: The bytes of requests and uploaded items, which all clients share.
        replying: The accounts that have replies waiting to leave.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        self.replying: dict[Account, None] = {}
        self._waiting: OrderedDict[Account, None] = OrderedDict()  # served in turn
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._moved_at = 0.0  # when a call last got room

    @property
    def has_room(self) -> bool:
        return self.held < self.size and not self._waiting

    @property
    def total(self) -> int:
        return self.held + sum(account.replies for account in self.replying.copy())

    def enqueue(self, account: "Account") -> None:
        self._waiting[account] = None
        if self._timer is None:
            self._moved_at = self._loop.time()
            self._timer = self._loop.call_later(STUCK_TIME, self._check_for_deadlock)

    def dequeue(self, account: "Account") -> None:
        self._waiting.pop(account, None)
        if not self._waiting and self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def release(self, size: int) -> None:
        self.held -= size
        while self._waiting and self.held < self.size:
            self._admit_next()

    def note_progress(self) -> None:
        if self._waiting:
            self._moved_at = self._loop.time()

    def _admit_next(self) -> None:
        account = next(iter(self._waiting))
        self._waiting.move_to_end(account)
        account.admit_next()

    def _check_for_deadlock(self) -> None:
        """The running calls may wait for one that waits here."""
        wait = self._moved_at + STUCK_TIME - self._loop.time()
        self._timer = self._loop.call_later(
            wait if wait > 0 else STUCK_TIME, self._check_for_deadlock
        )
        if wait <= 0:
            _log.warning(
                "starting a call beyond recv_budget=%s, as no running call has ended lately",
                format_size(self.size),
            )
            self._admit_next()


class Account:
    """One client's part of the budget.

    Its replies are counted apart, since a client that does not read must hold up only itself.

    Attributes:
        replies: The bytes of replies and items that wait to leave.
    """

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.replies = 0
        self._requests = 0  # how many hold room
        self._line: OrderedDict[asyncio.Future[None], int] = OrderedDict()
        self._reply_left = asyncio.Event()

    @property
    def is_backed_up(self) -> bool:
        return self.replies > 0 and self.replies * len(self.budget.replying) >= self.budget.size

    def try_reserve(self, size: int) -> bool:
        """Take room for a request. A client may always have one."""
        if self.is_backed_up or (self._requests and not self.budget.has_room):
            return False
        self.take(size)
        return True

    async def reserve(self, size: int) -> None:
        while True:
            await self.wait_for_replies()
            if not self.try_reserve(size):
                await self._wait_in_line(size)
            if not self.is_backed_up:
                return
            self.release(size)

    async def _wait_in_line(self, size: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._line[turn] = size
        self.budget.enqueue(self)
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._leave_line(turn)
            else:
                self.release(size)
            raise

    def take(self, size: int) -> None:
        self._requests += 1
        self.budget.held += size

    def release(self, size: int) -> None:
        self._requests -= 1
        self.budget.note_progress()
        self.budget.release(size)
        while self._line and not self._requests:
            self.admit_next()

    def admit_next(self) -> None:
        turn, size = next(iter(self._line.items()))
        self._leave_line(turn)
        if not turn.cancelled():
            self.take(size)
            turn.set_result(None)

    def hold_reply(self, size: int) -> None:
        self.replies += size
        self.budget.replying[self] = None

    def release_reply(self, size: int) -> None:
        self.replies -= size
        if not self.replies:
            del self.budget.replying[self]
        self._reply_left.set()

    async def wait_for_replies(self) -> None:
        while self.is_backed_up:
            self._reply_left.clear()
            await self._reply_left.wait()

    def _leave_line(self, turn: asyncio.Future[None]) -> None:
        self._line.pop(turn, None)
        if not self._line:
            self.budget.dequeue(self)


class Gate:
    """Holds calls back, in their order, until the server has read what has reached its socket.

    While one method keeps the loop, the callers of the next may give up.

    Attributes:
        messages_read: By all of the server's sessions.
        line: The calls that wait.
    """

    def __init__(self) -> None:
        self.messages_read = 0
        self.line: OrderedDict[object, asyncio.Future[None]] = OrderedDict()
        self._loop = asyncio.get_running_loop()
        self._open_until = -math.inf
        self._caught_up = False  # and no call has passed since
        self._keeper = Tasks()
        self._kept = False

    def note_arrival(self, now: float) -> None:
        """While calls keep arriving without a gap, the socket is being read."""
        if now <= self._open_until:
            self._open_until = now + STALE_TIME

    def is_open(self) -> bool:
        return not self.line and self._loop.time() <= self._open_until

    async def wait(self) -> None:
        place = object()
        if not self._kept:
            self._kept = True
            self._keeper.start(self._keep())
        try:
            while True:
                turn = self.line[place] = self._loop.create_future()
                await turn
                if self._is_fresh():
                    return
        finally:
            del self.line[place]

    def _is_fresh(self) -> bool:
        if self._caught_up:  # So calls start even on a loop with long iterations.
            self._caught_up, self._open_until = False, self._loop.time() + STALE_TIME
        return self._loop.time() <= self._open_until

    async def _keep(self) -> None:
        try:
            while self.line:
                if not self._is_fresh():
                    await catch_up(lambda: self.messages_read, STALE_TIME)
                    self._caught_up = True
                for turn in itertools.islice(self.line.values(), _BATCH):
                    if not turn.done():
                        turn.set_result(None)
                await asyncio.sleep(0)
        finally:
            self._kept = self._caught_up = False
