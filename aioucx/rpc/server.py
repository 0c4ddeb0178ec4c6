"""The server: runs each call in a task of its own."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from ssl import SSLContext
from types import CoroutineType
from typing import Any

import aioucx
from aioucx import service
from aioucx.rpc import wire

Methods = Mapping[str, Callable[..., Any]]

_MAX_TEXT = 4096  # characters of an error

_log = logging.getLogger("aioucx.rpc")
_caller: ContextVar[aioucx.Endpoint] = ContextVar("caller")


async def serve(
    methods: Methods,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    max_calls: int = 128,
    config: aioucx.Config | None = None,
    ssl: SSLContext | None = None,
) -> "Server":
    """Start a server.

    Args:
        methods: What may be called, by name: async functions for `Client.call`, and async
            generators for `Client.stream`. A plain function runs on the loop.
        host: The address to listen on.
        port: The port to listen on. 0 picks a free one.
        max_calls: How many calls of one client run at once, and how many streams beside them.
        config: The worker's settings. `max_message_size` bounds a call's arguments.
        ssl: As for `aioucx.listen`.
    """
    if not isinstance(methods, Mapping):
        raise TypeError(f"methods must map names to functions, not be a {type(methods).__name__}")
    for name, method in methods.items():
        if not isinstance(name, str) or not callable(method):
            raise TypeError(f"methods must map names to functions, not {name!r} to {method!r}")
    server = Server(dict(methods), service.positive(max_calls, "max_calls"))
    return await server._listen(host, port, config, ssl)  # noqa: SLF001


def caller() -> aioucx.Endpoint:
    """The endpoint of the client that the running method serves.

    It has the client's address and certificate. Its messages are RPC's: send and receive none.
    """
    try:
        return _caller.get()
    except LookupError:
        raise RuntimeError("rpc.caller() works only inside a method") from None


class Server(service.Service):
    """What `serve` returns. Leaving `async with` shuts it down."""

    def __init__(self, methods: Methods, max_calls: int) -> None:
        super().__init__(_log, wire.HELLO, wire.NAME)
        self._methods = methods
        self._max_calls = max_calls
        self._sessions: set[_Session] = set()
        self._stopper: asyncio.Task[None] | None = None

    async def shutdown(self, grace: float | str = service.GRACE) -> None:
        """Stop accepting, answer every call that was taken, and free the port.

        After `grace` seconds the rest is aborted, with a warning. Cancelling this aborts too.
        Inside a method, whose answer it would wait for, this only begins the shutdown.
        """
        if (endpoint := _caller.get(None)) and endpoint.worker is self._listener.worker:
            service.parse_grace(grace)
            self._stopper = self._stopper or service.spawn(super().shutdown(grace))
        else:
            await super().shutdown(grace)

    async def _serve(self, endpoint: aioucx.Endpoint, greeting: Any) -> None:
        _caller.set(endpoint)
        session = _Session(endpoint, self._methods, self._max_calls)
        self._sessions.add(session)
        try:
            await session.read()
        finally:
            self._sessions.remove(session)
            await session.cancel_all()

    def _wind_down(self) -> None:
        for session in self._sessions:
            session.say_goodbye()


class _Window:
    """The bytes that a stream may still send. The item that uses them up may overshoot."""

    def __init__(self) -> None:
        self._left = wire.WINDOW
        self._grown = asyncio.Event()

    def grow(self, size: int) -> None:
        self._left += size
        self._grown.set()

    async def spend(self, size: int) -> None:
        self._left -= size
        while self._left <= 0:
            self._grown.clear()
            await self._grown.wait()


class _Session:
    """One client's calls."""

    def __init__(self, endpoint: aioucx.Endpoint, methods: Methods, max_calls: int) -> None:
        self._endpoint = endpoint
        self._methods = methods
        self._max_calls = max_calls
        self._calls: dict[int, asyncio.Task[None]] = {}  # but for the cancelled
        self._windows: dict[int, _Window] = {}
        self._chores: set[asyncio.Task[None]] = set()

    async def read(self) -> None:
        endpoint, calls = self._endpoint, self._calls
        # The client keeps to the bound. Beside its calls and its streams, as many of each may
        # have yet to hear that their last reply has arrived.
        most_tasks = 4 * self._max_calls + 2
        await endpoint.send_obj(self._max_calls, wire.WELCOME)
        while True:
            body: bytearray | Exception
            try:
                message = await endpoint.recv()
                tag, body = message.tag, message.data
            except aioucx.TruncatedError as error:
                tag, body = error.tag, error
            kind, number = tag & wire.KIND_BITS, tag & wire.NUMBER_BITS
            if len(calls) + len(self._chores) > most_tasks:
                raise service.ProtocolError(f"it has more than max_calls={self._max_calls} calls")
            if kind == wire.CALL or kind == wire.OPEN:
                if number in calls:
                    raise service.ProtocolError("a call has the number of another")
                calls[number] = service.spawn(self._answer(kind, number, body))
                # Let the task begin: its receive of a body must be the earliest, and a lone call
                # should not wait while our receive polls.
                if not body or (len(calls) == 1 and endpoint.probe() is None):
                    await asyncio.sleep(0)
            elif kind == wire.MORE and isinstance(body, bytearray):
                if window := self._windows.get(number):
                    window.grow(wire.unpack_count(body))
            elif kind == wire.CANCEL:
                if task := calls.pop(number, None):
                    task.cancel()
                self._tell(wire.REPLY | number, after=task)
            elif kind == wire.HELLO:
                self._tell(wire.WELCOME)
            elif kind != wire.BODY:  # of a call that was cancelled
                raise service.unexpected(tag, wire.NAME)

    def say_goodbye(self) -> None:
        self._tell(wire.GOODBYE)

    async def cancel_all(self) -> None:
        tasks = [*self._calls.values()]
        self._calls.clear()
        for task in tasks:
            task.cancel()
        if tasks or self._chores:
            await asyncio.wait([*tasks, *self._chores])

    def _tell(self, tag: int, after: asyncio.Task[None] | None = None) -> None:
        async def send() -> None:
            if after is not None:
                await asyncio.wait([after])
            with contextlib.suppress(ConnectionError):
                await self._endpoint.send(b"", tag)

        self._chores.add(task := service.spawn(send()))
        task.add_done_callback(self._chores.discard)

    async def _answer(self, kind: int, number: int, body: bytearray | Exception) -> None:
        running = None  # the method's name, once it has the call: a caller's mistake is not logged
        try:
            if isinstance(body, Exception):
                raise body
            if not body:
                body = (await self._endpoint.recv(wire.BODY | number)).data
            name, method, args, kwargs = self._look_up(body)
            try:
                result = method(*args, **kwargs)
            except Exception:
                running = name if _takes(method, args, kwargs) else None
                raise
            if kind == wire.OPEN or type(result) is not CoroutineType:
                _check_kind(name, result, kind)
            running = name
            if kind == wire.OPEN:
                await self._stream(number, result)
                reply = wire.END
            else:
                if type(result) is CoroutineType or inspect.isawaitable(result):
                    result = await result
                reply = service.encode((result,))
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # even a method's own CancelledError gets an answer
            if running is not None:
                self._log_failure(running, number, error)
            reply = service.encode((type(error).__name__, _text_of(error)))
        if number not in self._calls:
            return
        try:
            over = self._endpoint.try_send(reply, wire.REPLY | number)
        except ConnectionError:
            over = True
        if over:
            del self._calls[number]
        else:  # This waits, and the program may still cancel the task that ran its method.
            self._calls[number] = service.spawn(self._conclude(number, reply))

    async def _conclude(self, number: int, reply: bytes) -> None:
        try:
            await self._endpoint.send(reply, wire.REPLY | number)
        except ConnectionError:
            pass  # which ends `read` too
        finally:
            self._calls.pop(number, None)

    def _look_up(self, data: bytearray) -> tuple[str, Callable[..., Any], Any, Any]:
        call = service.decode(data, "the call")
        if type(call) is list and len(call) == 3:
            name, args, kwargs = call
            if type(name) is str and type(args) is list and type(kwargs) is dict:
                if (method := self._methods.get(name)) is None:
                    raise LookupError(f"there is no method {name!r:.200}")
                return name, method, args, kwargs
        raise aioucx.DecodeError("the call is not a name with arguments")

    async def _stream(self, number: int, items: AsyncIterator[object]) -> None:
        self._windows[number] = window = _Window()
        try:
            async for item in items:
                if number not in self._calls:  # it swallowed its cancellation
                    break
                reply = service.encode((item,))
                await self._endpoint.send(reply, wire.REPLY | number)
                await window.spend(len(reply) + wire.ITEM_COST)
        finally:
            self._windows.pop(number, None)
            if isinstance(items, AsyncGenerator):
                await items.aclose()

    def _is_wanted(self, number: int) -> bool:
        task = self._calls.get(number)
        return task is not None and not task.cancelling()

    def _log_failure(self, name: str, number: int, error: BaseException) -> None:
        client_left = isinstance(error, aioucx.Error) and self._endpoint.closed
        cancelled = isinstance(error, asyncio.CancelledError) and not self._is_wanted(number)
        if not (client_left or cancelled):
            peer = service.peer_name(self._endpoint)
            _log.error("the method %r failed for the client at %s", name, peer, exc_info=error)


def _text_of(error: BaseException) -> str:
    """An exception's text, in a form that can always be sent."""
    try:
        return str(error)[:_MAX_TEXT].encode(errors="backslashreplace").decode()
    except Exception:
        return "(its text cannot be shown)"


def _takes(method: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(method).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def _check_kind(name: str, result: object, kind: int) -> None:
    streams = isinstance(result, AsyncIterator)
    if streams and kind == wire.CALL:
        raise TypeError(f"{name!r} is an async generator: use stream(), not call()")
    if not streams and kind == wire.OPEN:
        if isinstance(result, CoroutineType):
            result.close()
        raise TypeError(f"{name!r} is not an async generator: use call(), not stream()")
