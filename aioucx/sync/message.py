"""A received message, and one that was only looked at."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aioucx.base import message
from aioucx.base.arguments import BufferLike
from aioucx.base.message import Data
from aioucx.base.probe import BaseProbe
from aioucx.sync.driver import Timeout

if TYPE_CHECKING:
    from aioucx.sync.endpoint import Endpoint


@dataclass(slots=True, eq=False, repr=False)
class Message(message.Message[Data]):
    """An `aioucx.Message` whose `endpoint` is a blocking one."""

    endpoint: "Endpoint"  # type: ignore[assignment]


class Probe(BaseProbe[Message[Any]]):
    """As `aioucx.Probe`, but blocking. If it has removed a message, dropping it discards that."""

    endpoint: "Endpoint"

    def recv(self, *, timeout: Timeout = None) -> Message[bytearray]:
        """Receive the removed message. A timeout loses nothing: call it again."""
        return self.endpoint._run(self._recv(), timeout)

    def recv_into(self, buffer: BufferLike, *, timeout: Timeout = None) -> Message[memoryview]:
        """As `recv`, but into a buffer."""
        return self.endpoint._run(self._recv_into(buffer), timeout)
