"""Looking at a message without receiving it."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from aioucx.base import arguments
from aioucx.base.arguments import BufferLike
from aioucx.base.message import Message
from aioucx.base.steps import Steps
from aioucx.engine import ProbeResult

if TYPE_CHECKING:
    from aioucx.base.endpoint import BaseEndpoint

MessageT = TypeVar("MessageT", bound=Message[Any])


class BaseProbe(Generic[MessageT]):
    """What the probes of both APIs share."""

    def __init__(self, endpoint: "BaseEndpoint[MessageT, Any]", found: ProbeResult) -> None:
        self.tag: int = found.tag
        self.size: int = found.size
        self.endpoint = endpoint
        self._found = found
        self._must_drop = found.is_claimed

    def __repr__(self) -> str:
        return f"<Probe of {self.size} bytes with tag {self.tag} on {self.endpoint!r}>"

    def __del__(self) -> None:
        if self._must_drop:
            self.endpoint._driver.defer(self._found.drop)

    def _recv(self) -> Steps[MessageT]:
        return self._fetch(self.endpoint._max_size, None)

    def _recv_into(self, buffer: BufferLike) -> Steps[MessageT]:
        with arguments.writable(buffer) as view:
            return (yield from self._fetch(len(view), view))

    def _fetch(self, limit: int, buffer: memoryview | None) -> Steps[MessageT]:
        if not self._found.is_claimed:
            raise ValueError("only a probe made with remove=True can receive its message")
        message = yield from self.endpoint._fetch(self._found, limit, buffer)
        self._must_drop = False
        return message
