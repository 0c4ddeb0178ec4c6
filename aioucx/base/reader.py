"""A loop over a worker's messages."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from aioucx.base import arguments
from aioucx.base.message import Message
from aioucx.base.steps import Steps
from aioucx.engine import ALL_PEERS, Connection
from aioucx.errors import EndpointClosedError

if TYPE_CHECKING:
    from aioucx.base.worker import BaseWorker

MessageT = TypeVar("MessageT", bound=Message[Any])


class BaseReader(ABC, Generic[MessageT]):
    """An iterator and no generator, which a time-out around one step would end for good."""

    def __init__(self, worker: "BaseWorker[Any, MessageT, Any]", peers: int | None) -> None:
        self._worker = worker
        self._peers = ALL_PEERS if peers is None else arguments.unsigned(peers, "peers", 61)
        self._limit = worker.config.max_message_size
        # For each task or thread: its receive, or else the connection of the message that it took.
        self._taken: dict[Any, Any] = {}
        worker._driver.run_cleanup(worker._driver.lifecycle.jobs.add_reader, self)

    def in_hand(self) -> Iterator[tuple[object, Connection | None]]:
        for caller, taken in self._taken.copy().items():
            if self._is_running(caller):
                yield caller, taken if isinstance(taken, Connection) else taken.connection

    @abstractmethod
    def _is_running(self, caller: Any) -> bool: ...

    def _next(self, caller: object) -> Steps[MessageT | None]:
        """The next message, or `None` at the end."""
        worker = self._worker
        try:
            start = worker._engine.recv
            receive = self._taken[caller] = worker._guard.run(
                start, 0, 0, self._limit, None, self._peers
            )
            yield receive
            self._taken[caller] = receive.connection  # so that it does not keep the message
            return worker._message(receive)
        except BaseException as error:
            self._taken.pop(caller, None)
            if not isinstance(error, EndpointClosedError):
                raise
        if self._peers != ALL_PEERS:
            worker._check_none_was_lost()
        return None
