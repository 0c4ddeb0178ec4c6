"""What `Worker.messages` returns."""

import threading
from typing import TYPE_CHECKING, Any, Self

from aioucx.base.reader import BaseReader
from aioucx.sync.driver import Timeout
from aioucx.sync.message import Message

if TYPE_CHECKING:
    from aioucx.sync.worker import Worker


class MessageReader(BaseReader[Message[Any]]):
    """Several threads may share one."""

    _worker: "Worker"

    def __init__(self, worker: "Worker", peers: int | None, timeout: Timeout) -> None:
        super().__init__(worker, peers)
        self._timeout = timeout

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message[bytearray]:
        message = self._worker._run(self._next(threading.current_thread()), self._timeout)
        if message is None:
            raise StopIteration
        return message

    def _is_running(self, caller: threading.Thread) -> bool:
        return caller.is_alive()
