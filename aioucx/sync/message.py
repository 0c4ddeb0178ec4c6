"""A received message, and one that was only looked at."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aioucx.api import arguments, message
from aioucx.api.arguments import BufferLike
from aioucx.api.message import Data
from aioucx.engine import ProbeResult
from aioucx.sync.host import Timeout

if TYPE_CHECKING:
    from aioucx.sync.endpoint import Endpoint


@dataclass(slots=True, eq=False, repr=False)
class Message(message.Message[Data]):
    """An `aioucx.Message` whose `endpoint` is a blocking one."""

    endpoint: "Endpoint"  # type: ignore[assignment]


class Probe:
    """As `aioucx.Probe`: what `probe` found. Dropping that of a removed message discards it."""

    def __init__(self, endpoint: "Endpoint", probed: ProbeResult) -> None:
        self.tag: int = probed.tag
        self.size: int = probed.size
        self.endpoint: Endpoint = endpoint
        self._result = probed
        self._must_drop = probed.is_claimed

    def __repr__(self) -> str:
        return f"<Probe of {self.size} bytes with tag {self.tag} on {self.endpoint!r}>"

    def __del__(self) -> None:
        if self._must_drop:
            self.endpoint._host.tidy_later(self._result.drop)

    def recv(self, *, timeout: Timeout = None) -> Message[bytearray]:
        """Receive the removed message. A time-out loses nothing: call it again."""
        return self._fetch(self.endpoint._max_size, None, timeout)

    def recv_into(self, buffer: BufferLike, *, timeout: Timeout = None) -> Message[memoryview]:
        """As `recv`, but into a buffer."""
        with arguments.writable(buffer) as view:
            return self._fetch(len(view), view, timeout)

    def _fetch(self, limit: int, buffer: memoryview | None, timeout: Timeout) -> Message[Any]:
        message = self.endpoint._fetch(self._result, limit, buffer, timeout)
        self._must_drop = False
        return message
