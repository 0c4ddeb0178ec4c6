"""picows's core API: WebSockets over TCP, whose callback feeds a queue that a task awaits."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

import picows
from picows import WSFrame, WSListener, WSMsgType, WSTransport

from bench.stacks.base import HOST, LARGE, BaseStack, Call, Handler, Link

_HEADER_ROOM = 14  # bytes before a message, in which picows writes the frame's header
_MAX_FRAME_SIZE = 1 << 30


class WebSocketLink(WSListener):
    """A `Link`, though not by inheritance, which a Cython class does not share with an ABC."""

    def __init__(self, on_connected: Callable[[Link], object] | None = None) -> None:
        self._on_connected = on_connected
        self._loop = asyncio.get_running_loop()
        self._messages: deque[bytes] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._resumed: asyncio.Future[None] | None = None

    def on_ws_connected(self, transport: WSTransport) -> None:
        self._transport = transport
        if self._on_connected is not None:
            self._on_connected(self)

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        # A view of the payload would be valid only until this callback returns.
        self._messages.append(frame.get_payload_as_bytes())
        if self._arrival is not None:
            self._arrival.set_result(None)
            self._arrival = None

    def pause_writing(self) -> None:
        self._resumed = self._loop.create_future()

    def resume_writing(self) -> None:
        self._resumed.set_result(None)
        self._resumed = None

    def sender(self, payload: bytes) -> Call:
        if len(payload) < LARGE:
            write = partial(self._transport.send, WSMsgType.BINARY, payload)
        else:
            frame = bytearray(_HEADER_ROOM) + payload
            send_in_place = self._transport.send_reuse_external_bytearray
            write = partial(send_in_place, WSMsgType.BINARY, frame, _HEADER_ROOM)

        async def send() -> None:
            write()
            if self._resumed is not None:
                await self._resumed

        return send

    def receiver(self, size: int) -> Call:
        return self._receive

    async def _receive(self) -> bytes:
        if not self._messages:
            self._arrival = self._loop.create_future()
            await self._arrival
        return self._messages.popleft()


class Stack(BaseStack):
    version = picows.__version__

    async def listen(self, handler: Handler, clients: int) -> list[int]:
        self._tasks: list[asyncio.Task[None]] = []

        def serve(link: Link) -> None:
            self._tasks.append(asyncio.create_task(handler(link)))

        self._server = await picows.ws_create_server(
            lambda _request: WebSocketLink(serve), HOST, 0, max_frame_size=_MAX_FRAME_SIZE
        )
        return [self._server.sockets[0].getsockname()[1]] * clients

    async def connect(self, port: int) -> Link:
        url = f"ws://{HOST}:{port}"
        _, link = await picows.ws_connect(WebSocketLink, url, max_frame_size=_MAX_FRAME_SIZE)
        return link
