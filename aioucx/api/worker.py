"""The worker: one UDP socket, one receive budget and one matching domain."""

import asyncio
import ipaddress
import socket
from functools import partial
from time import monotonic
from typing import ClassVar, Self

from aioucx.api import active, address, arguments
from aioucx.api.arguments import BufferLike
from aioucx.api.dialing import dial, first_success
from aioucx.api.endpoint import Endpoint
from aioucx.api.listener import Listener
from aioucx.api.message import Message, receive
from aioucx.api.probe import Probe
from aioucx.api.reception import Handler, Screen
from aioucx.api.rma import Region
from aioucx.api.roster import Roster
from aioucx.config import Config
from aioucx.engine.snapshots import worker_stats
from aioucx.errors import ConnectError, EndpointClosedError
from aioucx.net import names
from aioucx.net.udp import SocketFeatures, UdpSocket
from aioucx.stats import Stats
from aioucx.transport.link import format_address
from aioucx.wire.frames import ALL_BITS


class Worker:
    """One UDP socket on the running loop, with the endpoints that share it.

    It is an async context manager. A `host` of `"0.0.0.0"` is every IPv4 address, and `"::"`
    every address of both families. A name is looked up at once, which blocks.

    Attributes:
        config: Its settings.
        host: The address that it is bound to.
        port: The port that it is bound to.

    Raises:
        ConnectError: The host is unknown or not this one, or the port is in use.
    """

    _private: ClassVar[bool] = False

    def __init__(self, host: str = "127.0.0.1", port: int = 0, *, config: Config | None = None):
        asyncio.get_running_loop()
        if config is not None and not isinstance(config, Config):
            raise TypeError(f"config must be an aioucx.Config, not {type(config).__name__}")
        self.config: Config = config or Config()
        family, where = names.resolve_now(host, port)[0]
        try:
            udp = UdpSocket(family, where, self.config.socket_buffer, self.config.plain_socket)
        except OSError as error:
            problem = f"cannot bind to {format_address(where)}: {error.strerror}"
            raise ConnectError(error.errno, problem) from error
        self.host: str = udp.address[0]
        self.port: int = udp.address[1]
        self._roster = Roster(udp, self.config, partial(Endpoint, self), self._private)
        self._runtime = self._roster.runtime
        self._driver = self._runtime.driver
        self._context = self._runtime.engine.context
        self._features = udp.features

    def __repr__(self) -> str:
        return f"<Worker on {self._runtime.name}{', closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        """Whether it is closed, or closing."""
        return self._runtime.closing

    @property
    def endpoints(self) -> tuple[Endpoint, ...]:
        """Those whose connections have not ended."""
        return tuple(member.endpoint for member in self._roster.members.values())

    def features(self) -> SocketFeatures:
        """What its socket got from the kernel."""
        return self._features

    def stats(self) -> Stats:
        """A snapshot of its counters, which sum those of its endpoints, past ones too."""
        return worker_stats(self._context, self._driver.socket.drops)

    def listen(self, handler: Handler | None = None, *, screen: Screen | None = None) -> Listener:
        """Start to accept connections. A worker has one listener at a time.

        Args:
            handler: An async function, run as one task for each endpoint. When it returns the
                endpoint is closed; when it raises, that is logged and the endpoint is aborted.
                Either discards its unread messages, also those meant for `Worker.recv`.
                Without one, call `Listener.accept`.
            screen: A plain function that is given each client's host and port. It returns
                `None` to admit it, or a reason, which the client gets in its `ConnectError`.
        """
        self._check_open()
        arguments.function(handler, "handler")
        arguments.function(screen, "screen")
        return Listener(self, self._roster.listen(handler, screen))

    async def connect(self, host: str, port: int) -> Endpoint:
        """Connect to a listener. Cancelling leaves no connection behind.

        Raises:
            ConnectError: The host is unknown, silent or unreachable, or it refused.
        """
        return await self._connect(host, port, b"")

    def pack_address(self, host: str | None = None) -> bytes:
        """This worker's address, for `connect_address`. It names this worker, not only its port.

        `host` is where peers find it. By default that is the address that it is bound to, or
        this machine's name if that is a wildcard.
        """
        if host is None:
            wildcard = ipaddress.ip_address(self.host).is_unspecified
            host = socket.gethostname() if wildcard else self.host
        if not isinstance(host, str):
            raise TypeError(f"host must be a str, not {type(host).__name__}")
        return address.pack(host, self.port, self._runtime.engine.admission.worker_id)

    async def connect_address(self, packed: BufferLike) -> Endpoint:
        """Connect to the worker that packed this address. Cancelling leaves no connection behind.

        That worker needs no listener, as its `recv` gets the messages. If it has one, the
        connection goes through it like any other.
        """
        return await self._connect(*address.unpack(packed))

    async def recv(
        self, tag: int | None = None, *, mask: int = ALL_BITS, max_size: int | None = None
    ) -> Message[bytearray]:
        """As `Endpoint.recv`, from any endpoint, serving them in turn. Cancelling loses nothing.

        One peer's failure or reset never makes it raise. Closing the worker does.
        """
        limit = arguments.size_limit(max_size, self.config.max_message_size)
        driver = self._driver
        in_turn = monotonic() <= driver.turn_ends
        if in_turn and mask == ALL_BITS and (found := self._context.matcher.take_next(tag, limit)):
            inbox, (sent_tag, data, _) = found
            return Message(data, sent_tag, inbox.peer.owner.endpoint())
        tag, mask = arguments.tag_and_mask(tag, mask)
        return await receive(driver, self._context.matcher, tag, mask, limit)

    async def recv_into(
        self, buffer: BufferLike, tag: int | None = None, *, mask: int = ALL_BITS
    ) -> Message[memoryview]:
        """As `Endpoint.recv_into`, from any endpoint. Cancelling loses nothing."""
        view = arguments.writable(buffer)
        in_turn = monotonic() <= self._driver.turn_ends
        if (
            in_turn
            and mask == ALL_BITS
            and (found := self._context.matcher.take_next(tag, len(view)))
        ):
            inbox, (sent_tag, data, _) = found
            view[: len(data)] = data
            return Message(view[: len(data)], sent_tag, inbox.peer.owner.endpoint())
        tag, mask = arguments.tag_and_mask(tag, mask)
        return await receive(self._driver, self._context.matcher, tag, mask, len(view), view)

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, remove: bool = False
    ) -> Probe | None:
        """As `Endpoint.probe`, over all endpoints."""
        found = self._context.matcher.find(*arguments.tag_and_mask(tag, mask))
        if found is None:
            return None
        if remove:
            self._context.matcher.ready.move_to_end(found[0])
        return Probe(self._driver, *found, remove)

    def set_am_handler(self, id: int, handler: active.Handler | None) -> None:
        """Set the function, async or plain, that gets each `ActiveMessage` with this id.

        One endpoint's handlers run one at a time, in the order of sending. A message whose id has
        no handler waits for one. If a handler raises, that is logged and the endpoint lives on.
        """
        arguments.function(handler, "handler")
        self._roster.set_am_handler(arguments.unsigned(id, "id", active.ID_BITS), handler)

    def map_memory(self, buffer: BufferLike, *, read: bool = True, write: bool = True) -> Region:
        """Let peers that hold the region's key get from this buffer, put into it, or both."""
        self._check_open()
        return Region(self._context, buffer, read, write)

    async def close(self) -> None:
        """Close the listener and every endpoint, and join their handlers. Cancelling it aborts.

        An endpoint that cannot flush is logged, not raised: close it yourself to be told.
        """
        await self._roster.close(hurry=False)

    def abort(self) -> None:
        """Abort every endpoint, and free the port at once."""
        self._roster.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._roster.close(hurry=error_type is not None)

    def _check_open(self) -> None:
        self._driver.check_caller()
        if self.closed:
            raise EndpointClosedError(f"the worker on {self._runtime.name} is closed")

    async def _connect(self, host: str, port: int, worker_id: bytes) -> Endpoint:
        candidates = await names.resolve(host, port)
        self._check_open()
        return await first_success(
            [partial(dial, self._runtime, each, worker_id) for each in candidates]
        )
