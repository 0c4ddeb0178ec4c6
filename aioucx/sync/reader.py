"""What `Worker.messages` returns."""

import threading
from copy import copy
from typing import TYPE_CHECKING, Self

from aioucx.engine import ALL_PEERS
from aioucx.errors import EndpointClosedError
from aioucx.sync.endpoint import Endpoint
from aioucx.sync.host import Timeout
from aioucx.sync.message import Message

if TYPE_CHECKING:
    from aioucx.sync.worker import Worker


class MessageReader:
    """An iterator and no generator, which a time-out would end for good."""

    def __init__(self, worker: "Worker", peers: int, timeout: Timeout) -> None:
        self._worker = worker
        self._peers = peers
        self._timeout = timeout
        self._in_hand: dict[threading.Thread, Endpoint] = {}

    def may_answer(self) -> set[Endpoint]:
        """The endpoints whose messages other threads have taken, and not come back for more."""
        me = threading.current_thread()
        in_hand = self._in_hand.copy().items()
        return {endpoint for thread, endpoint in in_hand if thread.is_alive() and thread is not me}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message[bytearray]:
        worker, me = self._worker, threading.current_thread()
        limit = worker.config.max_message_size
        self._in_hand.pop(me, None)
        try:
            message = worker._receive(0, 0, limit, None, self._peers, self._timeout)
        except EndpointClosedError:
            loss = worker._engine.first_loss
        else:
            self._in_hand[me] = message.endpoint
            return message
        if loss is not None and self._peers != ALL_PEERS:
            raise copy(loss)
        raise StopIteration
