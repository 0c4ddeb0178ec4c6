"""Looking at a message without receiving it."""

from typing import TYPE_CHECKING, Any

from aioucx.api import arguments
from aioucx.api.arguments import BufferLike
from aioucx.api.message import Message
from aioucx.engine import ProbeResult

if TYPE_CHECKING:
    from aioucx.api.endpoint import Endpoint


class Probe:
    """What `probe` found. If it was removed, this is the only way to receive it.

    Dropping the probe of a removed message discards that message.

    Attributes:
        tag: The message's tag.
        size: Its size, in bytes.
        endpoint: The endpoint that it came through.
    """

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

    async def recv(self) -> Message[bytearray]:
        """Receive the removed message. Cancelling loses nothing: call it again.

        Raises:
            WithdrawnError: Its sender cancelled it, or it was received already.
            TruncatedError: It is larger than `max_message_size`.
        """
        return await self._fetch(self.endpoint._max_size, None)

    async def recv_into(self, buffer: BufferLike) -> Message[memoryview]:
        """As `recv`, but into a buffer. Cancelling loses nothing."""
        with arguments.writable(buffer) as view:
            return await self._fetch(len(view), view)

    async def _fetch(self, limit: int, buffer: memoryview | None) -> Message[Any]:
        if not self._result.is_claimed:
            raise ValueError("only a probe made with remove=True can receive its message")
        message = await self.endpoint._fetch(self._result, limit, buffer)
        self._must_drop = False
        return message
