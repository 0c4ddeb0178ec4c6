"""The one worker behind all of a loop's endpoints, and how connections reach it.

In ucxx a forced tag matches across the process, whatever the listener. So a listener's port only
redirects: it tells the client the worker's port, and the client connects there, naming the port
that it dialled. UCX too connects on one port and moves data on another.
"""

import asyncio
import contextlib
import struct
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import aioucx
from aioucx.config import changed
from aioucx.integrations.ucxx._log import log
from aioucx.integrations.ucxx._settings import Settings
from aioucx.integrations.ucxx.exceptions import UCXBusyError, UCXNotConnectedError
from aioucx.services.tasks import from_finaliser

_GREETING = struct.Struct("<6sH")  # _PROTOCOL and a port; on the stream, where no tag matches it
_PROTOCOL = b"ucxx/1"
_NO_LISTENER = 0  # the port named by a client that has the worker's address
_LINGER = 3.0  # seconds that a close may go on once the program has ended


class Handle(Protocol):
    """An endpoint or listener that the program holds."""

    @property
    def closed(self) -> bool: ...


class Context:
    """Lives from the first call on a loop until `reset`, or until `task` is cancelled."""

    def __init__(self, settings: Settings) -> None:
        self.loop = asyncio.get_running_loop()
        self.settings = settings
        self.worker = aioucx.Worker(settings.host, config=settings.config)
        self.handles: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._listeners: dict[int, tuple[aioucx.Worker, Callable[[aioucx.Endpoint], None]]] = {}
        self._closed_listeners: list[aioucx.Worker] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._ending = False
        self.task = self.loop.create_task(self._serve(self.worker.listen()))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` as a task that ends with the context."""
        return self._keep(self.loop.create_task(work))

    def close_soon(self, endpoint: aioucx.Endpoint) -> asyncio.Task[None] | None:
        """Deliver what `endpoint` has accepted and close it, even if the program ends now."""
        return None if self._ending else self._keep(_Closing(endpoint))

    def listen(self, port: int, admit: Callable[[aioucx.Endpoint], None]) -> int:
        """Listen on `port`, or on a free one for 0, and give it. `admit` gets each connection."""
        self._free_ports()
        config = changed(self.settings.config, progress="loop")  # only a task answers
        try:
            redirector = aioucx.Worker(self.settings.host, port, config=config)
        except aioucx.ConnectError as error:
            raise UCXBusyError(str(error)) from error
        redirector.listen(self._redirect)
        self._listeners[redirector.port] = redirector, admit
        return redirector.port

    def stop_listening(self, port: int) -> None:
        """Admit no more through `port`. A finalizer may call this, so the socket closes later."""
        if port in self._listeners:
            redirector, _ = self._listeners.pop(port)
            self._closed_listeners.append(redirector)
            from_finaliser(self.loop, self._free_ports)

    async def connect(self, host: str, port: int) -> aioucx.Endpoint:
        """Connect through the listener at `port`."""
        redirect = await self.worker.connect(host, port)
        try:
            address, worker_port = redirect.peer_address[0], await _read_greeting(redirect)
        finally:
            self.close_soon(redirect)
        return await _introduce(await self.worker.connect(address, worker_port), port)

    async def connect_address(self, address: bytes) -> aioucx.Endpoint:
        """Connect to a worker that needs no listener, and whose loop may be blocked."""
        return await _introduce(await self.worker.connect_address(address), _NO_LISTENER)

    def _free_ports(self) -> None:
        while self._closed_listeners:
            self._closed_listeners.pop().abort()

    def _keep(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _serve(self, listener: aioucx.Listener) -> None:
        async with self.worker:
            try:
                while True:
                    self.spawn(self._welcome(await listener.accept()))
            finally:
                self._ending = True
                listener.close()
                for port in list(self._listeners):
                    self.stop_listening(port)
                self._free_ports()
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _redirect(self, endpoint: aioucx.Endpoint) -> None:
        with contextlib.suppress(ConnectionError):
            await _greet(endpoint, self.worker.port)

    async def _welcome(self, endpoint: aioucx.Endpoint) -> None:
        try:
            port = await _read_greeting(endpoint)
            if port != _NO_LISTENER:  # a client that came by address waits for no answer
                await _greet(endpoint, port)
        except (ConnectionError, UCXNotConnectedError):
            endpoint.abort()
            return
        if port in self._listeners:
            _, admit = self._listeners[port]
            admit(endpoint)
        elif port != _NO_LISTENER:  # the listener closed in between
            endpoint.abort()


class _Closing(asyncio.Task[None]):
    """A close that outlasts the cancellation with which `asyncio.run` ends every task.

    ucxx programs drop an endpoint and exit right after the last send. A cancelled close would
    abort, and lose that message.
    """

    def __init__(self, endpoint: aioucx.Endpoint) -> None:
        self._endpoint = endpoint
        super().__init__(self._close())

    def cancel(self, msg: object = None) -> bool:
        timer = self.get_loop().call_later(_LINGER, self._endpoint.abort)
        self.add_done_callback(lambda _: timer.cancel())
        return False

    async def _close(self) -> None:
        try:
            await self._endpoint.close()
        except ConnectionError as error:  # ucxx's close never raises
            log.warning("messages may be lost: %s", error)


async def _introduce(endpoint: aioucx.Endpoint, port: int) -> aioucx.Endpoint:
    try:
        await _greet(endpoint, port)
        if port != _NO_LISTENER:
            await _read_greeting(endpoint)
    except BaseException:
        endpoint.abort()
        raise
    return endpoint


async def _greet(endpoint: aioucx.Endpoint, port: int) -> None:
    await endpoint.stream_send(_GREETING.pack(_PROTOCOL, port))


async def _read_greeting(endpoint: aioucx.Endpoint) -> int:
    protocol, port = _GREETING.unpack(await endpoint.stream_recv(_GREETING.size, exact=True))
    if protocol != _PROTOCOL:
        raise UCXNotConnectedError(f"{endpoint.peer_address} does not speak {_PROTOCOL.decode()}")
    return int(port)
