"""Which ranks are gone, whose fault that is, and which collectives can still finish.

A rank that can take no further part sends every other one a *notice*: how many collectives it has
finished, and the first failure that it knows of. So a rank that leaves because of another passes
on that one's name, and a collective that it has finished is never cut short elsewhere.
"""

import contextlib
import math
import threading
from functools import partial
from typing import NamedTuple

from aioucx import objects
from aioucx.errors import EndpointClosedError
from aioucx.group.calls import Calls, Endpoint, Future, Scope
from aioucx.group.environment import report_failed_rank

NOTICE = 0  # its tag. Collectives use the others.


class Failure(NamedTuple):
    rank: int
    text: str  # which names that rank


def lost(rank: int, error: BaseException) -> Failure:
    return Failure(rank, f"rank {rank} was lost: {error}")


def left(rank: int) -> Failure:
    return Failure(rank, f"rank {rank} has left the group")


class FailureDetector:
    """With the blocking API, news comes on another thread than the calls.

    Attributes:
        failure: The first that is known here.
        departed: The ranks that have left in good order, in the order in which they did.
        receivers: The scopes of `Group.recv`, which end when no message can be expected.
    """

    def __init__(self, calls: Calls, peers: dict[int, Endpoint]) -> None:
        self.failure: Failure | None = None
        self.departed: list[int] = []
        self.receivers: list[Scope] = []
        self._calls = calls
        self._peers = peers
        self._lock = threading.RLock()
        self._finished = 0  # collectives
        self._finished_by_all = math.inf  # at most, by the notices
        self._collective: Scope | None = None
        self._notified = False  # our notice is sent, or we have left
        self._notices = {rank: calls.start(peer, "recv", NOTICE) for rank, peer in peers.items()}
        self._awaited = dict(self._notices)  # the receives whose outcomes are not handled yet
        for rank, notice in self._notices.items():
            notice.add_done_callback(partial(self._handle_notice, rank))

    @property
    def collective_failure(self) -> Failure | None:
        """Why no new collective can finish. Each needs every rank."""
        return self.failure or (left(self.departed[0]) if self.departed else None)

    @property
    def receive_failure(self) -> Failure | None:
        """Why a receive from any rank should wait no longer."""
        all_left = self.departed and len(self.departed) == len(self._peers)
        return self.failure or (left(self.departed[-1]) if all_left else None)

    def begin(self, collective: Scope) -> Failure | None:
        """Note that a collective starts, and say why it cannot, if so."""
        with self._lock:
            self._collective = collective
            return self.collective_failure

    def end(self, failure: Failure | None) -> None:
        """Note that the collective has finished, or why it has not."""
        with self._lock:
            self._collective = None
            if failure is None:
                self._finished += 1
                self._react()
            else:
                self.fail(failure)

    def fail(self, failure: Failure) -> None:
        """Take no further part. An earlier failure stays the cause."""
        with self._lock:
            self._finished_by_all = self._finished
            self._note(failure)
            self._react()

    def has_heard_from(self, rank: int) -> bool:
        return bool(self._notices[rank].done())

    async def cause_of_end(self, rank: int) -> Failure:
        """The cause to give, when the connection to a rank has ended."""
        await self._calls.finish([self._notices[rank]])
        self.catch_up()
        return self.failure or left(rank)

    def catch_up(self) -> None:
        """Take in the news whose callbacks have not run yet."""
        for rank, notice in self._notices.items():
            if notice.done():
                self._handle_notice(rank, notice)

    def stop(self) -> list[Future]:
        """We are leaving, so the ends of our connections are no news. Returns what still runs."""
        with self._lock:
            self._awaited.clear()
            self._notified = True
        return list(self._notices.values())

    def _handle_notice(self, rank: int, notice: Future) -> None:
        with self._lock:
            if self._awaited.pop(rank, None) is None or notice.cancelled():
                return
            # A rank that ends with no notice may have finished the collective that is under way.
            # If it has not, whoever waits for it finds out, and sends a notice.
            if isinstance(error := notice.exception(), EndpointClosedError):
                self.departed.append(rank)
            elif error is not None:
                self._note(lost(rank, error))
            else:
                finished, *failure = notice.result().obj()
                self._finished_by_all = min(self._finished_by_all, finished)
                self._note(Failure(*failure))
            self._react()

    def _note(self, failure: Failure) -> None:
        if self.failure is None:
            self.failure = failure
            report_failed_rank(failure.rank)

    def _react(self) -> None:
        if self.receive_failure:
            for receiver in list(self.receivers):
                receiver.interrupt()
        if self._collective is not None:
            if self._finished_by_all <= self._finished:
                self._collective.interrupt()
        elif self.failure and not self._notified:
            self._notified = True
            self._send_notices(self.failure)

    def _send_notices(self, failure: Failure) -> None:
        notice = b"".join(objects.encode([self._finished, *failure]))
        for rank in self._awaited:  # the others know, or are gone
            peer = self._peers[rank]
            with contextlib.suppress(ConnectionError):
                if not peer.try_send(notice, NOTICE):
                    self._calls.start(peer, "send", notice, NOTICE)
