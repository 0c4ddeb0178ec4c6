"""Looking at a message without receiving it."""

from typing import TYPE_CHECKING, Any

from aioucx.base.arguments import BufferLike
from aioucx.base.message import Message
from aioucx.base.probe import BaseProbe

if TYPE_CHECKING:
    from aioucx.aio.endpoint import Endpoint


class Probe(BaseProbe[Message[Any]]):
    """A message that `probe` found.

    After `probe(remove=True)`, only this object can receive the message, and dropping it discards
    the message.

    Attributes:
        tag: The message's tag.
        size: Its size, in bytes.
        endpoint: The endpoint that it came through.
    """

    endpoint: "Endpoint"

    async def recv(self) -> Message[bytearray]:
        """Receive the removed message. Cancelling loses nothing: call it again.

        Raises:
            WithdrawnError: Its sender cancelled it, or it was received already.
            TruncatedError: It is larger than `max_message_size`.
        """
        return await self.endpoint._run(self._recv())

    async def recv_into(self, buffer: BufferLike) -> Message[memoryview]:
        """As `recv`, but into a buffer. Cancelling loses nothing."""
        return await self.endpoint._run(self._recv_into(buffer))
