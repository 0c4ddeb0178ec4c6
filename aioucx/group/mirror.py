"""A rank's endpoint to itself. Its far end sends back whatever it gets."""

import contextlib

from aioucx.config import Config
from aioucx.errors import EndpointResetError
from aioucx.group.calls import Calls, Endpoint, Future, Worker

_STREAM_READ = 1 << 20  # bytes


class Mirror:
    """It has a worker of its own, or `Group.recv` would take the messages on their way out."""

    def __init__(self, calls: Calls, near: Worker, config: Config) -> None:
        self._calls = calls
        self._near = near
        host = "127.0.0.1" if near.host in ("0.0.0.0", "::") else near.host
        self.worker = calls.api.Worker(host, 0, config=config)
        self._loops: list[Future] = []

    async def connect(self) -> Endpoint:
        calls, listener = self._calls, self.worker.listen()
        endpoint = await calls.call(self._near.connect, self.worker.host, self.worker.port)
        while (far := await calls.call(listener.accept)).uid != endpoint.uid:
            far.abort()
        listener.close()
        stream = calls.spawn(self._return_stream(far))
        self._loops = [stream, calls.spawn(self._return_messages(far, stream))]
        return endpoint

    async def wait_stopped(self) -> None:
        await self._calls.finish(self._loops)

    async def _return_messages(self, far: Endpoint, stream: Future) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                with contextlib.suppress(EndpointResetError):
                    message = await self._calls.call(far.recv)
                    # Without waiting, as the rank may receive its tags in any order.
                    self._calls.start(far, "send", message.data, message.tag)
        await self._calls.finish([stream])
        # In a task of its own, or it would pass the sends whose tasks have not begun.
        await self._calls.finish([self._calls.spawn(self._return_eof(far))])

    async def _return_eof(self, far: Endpoint) -> None:
        with contextlib.suppress(ConnectionError):
            await self._calls.call(far.send_eof)

    async def _return_stream(self, far: Endpoint) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                with contextlib.suppress(EndpointResetError):
                    if not (data := await self._calls.call(far.stream_recv, _STREAM_READ)):
                        return
                    await self._calls.call(far.stream_send, data)
