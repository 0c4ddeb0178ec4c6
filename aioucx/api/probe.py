"""Looking at a message without receiving it."""

from typing import TYPE_CHECKING, Any

from aioucx.api import arguments
from aioucx.api.arguments import BufferLike
from aioucx.api.driver import Driver
from aioucx.api.message import Message, receive
from aioucx.errors import EndpointResetError, Error
from aioucx.protocol.matching.arrivals import Arrival, size_of
from aioucx.protocol.matching.inbox import Inbox

if TYPE_CHECKING:
    from aioucx.api.endpoint import Endpoint


class Claim:
    """A message that only its holder can receive. It keeps its room until then."""

    def __init__(self, driver: Driver, inbox: Inbox, arrival: Arrival) -> None:
        self._driver = driver
        self._connection = inbox.peer.owner
        self._receiver = self._connection.session.receiver
        self._inbox = self._receiver.claim(inbox, arrival)

    async def receive(self, limit: int, buffer: memoryview | None = None) -> Message[Any]:
        try:
            message = await receive(self._driver, self._inbox, 0, 0, limit, buffer)
        except Error as error:
            if (
                isinstance(error, EndpointResetError)
                and self._connection.unreported_reset is self._inbox.end
            ):
                self._connection.unreported_reset = None
            self.drop()
            raise
        self.drop()
        return message

    def drop(self) -> None:
        self._receiver.end_claim(self._inbox)


class Probe:
    """What `probe` found. If it was removed, this is the only way to receive it.

    Attributes:
        tag: The message's tag.
        size: Its size, in bytes.
        endpoint: The endpoint that it came through.
    """

    def __init__(self, driver: Driver, inbox: Inbox, arrival: Arrival, remove: bool) -> None:
        self.tag: int = arrival[0]
        self.size: int = size_of(arrival)
        self.endpoint: Endpoint = inbox.peer.owner.endpoint()
        self._claim = Claim(driver, inbox, arrival) if remove else None

    def __repr__(self) -> str:
        return f"<Probe of {self.size} bytes with tag {self.tag} on {self.endpoint!r}>"

    async def recv(self) -> Message[bytearray]:
        """Receive the removed message. Cancelling loses nothing: call it again.

        Raises:
            WithdrawnError: Its sender cancelled it, or it was received already.
            TruncatedError: It is larger than `max_message_size`.
        """
        return await self._claimed().receive(self.endpoint.worker.config.max_message_size)

    async def recv_into(self, buffer: BufferLike) -> Message[memoryview]:
        """As `recv`, but into a buffer. Cancelling loses nothing."""
        view = arguments.writable(buffer)
        return await self._claimed().receive(len(view), view)

    def _claimed(self) -> Claim:
        if self._claim is None:
            raise ValueError("only a probe made with remove=True can receive its message")
        return self._claim
