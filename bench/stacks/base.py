"""What the works need of a stack."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from ssl import SSLContext
from typing import Any

HOST = "127.0.0.1"
LARGE = 1 << 16  # from this size on, a stack takes its calls that avoid a copy

Call = Callable[[], Awaitable[object]]
Method = Callable[[object], Awaitable[object]]
Publish = Callable[[str, object], Awaitable[object]]
BlockingCall = Callable[[], object]


class Link(ABC):
    """One end of a connection. It hands out bound calls, so the adapter costs no extra frame."""

    @abstractmethod
    def sender(self, payload: bytes) -> Call:
        """A call that sends `payload` as one message."""

    @abstractmethod
    def receiver(self, size: int) -> Call:
        """A call that receives one message of `size` bytes."""

    def tagged(self, tag: int) -> "Link":
        """The same connection, for messages that are matched apart from this link's."""
        raise NotImplementedError("this stack has no tags")

    def array_sender(self, array: object) -> Call:
        raise NotImplementedError("this stack has no arrays")

    def array_receiver(self) -> Call:
        raise NotImplementedError("this stack has no arrays")


class BlockingLink(ABC):
    """A `Link` whose calls block."""

    @abstractmethod
    def sender(self, payload: bytes) -> BlockingCall: ...

    @abstractmethod
    def receiver(self, size: int) -> BlockingCall: ...


Handler = Callable[[Link], Coroutine[Any, Any, None]]
BlockingHandler = Callable[[BlockingLink], None]


class BaseStack:
    """Makes links. Nothing is closed: a process lives for one round, and is then killed."""

    version: str
    build: str | None = None  # for aioucx, which has two
    server_context: SSLContext | None = None  # these two are set for a round with TLS
    client_context: SSLContext | None = None

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        """Run `handler` for each connection that comes, and return a port for each to dial."""
        raise NotImplementedError("this stack has no awaited messages")

    async def connect(self, port: int) -> Link:
        raise NotImplementedError("this stack has no awaited messages")

    async def connect_shared(self, port: int) -> Link:
        """Make one of a process's many connections, which share whatever the stack can share."""
        return await self.connect(port)

    def listen_blocking(self, handler: BlockingHandler) -> int:
        """Run `handler` in a thread for one client, and return the port."""
        raise NotImplementedError("this stack has no blocking calls")

    def connect_blocking(self, port: int) -> BlockingLink:
        raise NotImplementedError("this stack has no blocking calls")

    async def serve_calls(self, method: Method) -> int:
        """Serve one method of one msgpack value, and return the port."""
        raise NotImplementedError("this stack has no calls")

    async def caller(self, port: int) -> Method:
        raise NotImplementedError("this stack has no calls")

    async def publisher(self) -> tuple[int, Publish]:
        """A new publisher's port, and the call that publishes a msgpack value under a topic."""
        raise NotImplementedError("this stack has no topics")

    async def subscriber(self, port: int, topic: str) -> Call:
        """Subscribe, and return a call that receives and decodes one event."""
        raise NotImplementedError("this stack has no topics")
