"""The client: finds each call a connection, and turns its replies into values."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from ssl import SSLContext
from time import monotonic
from typing import Any, Self

import aioucx
from aioucx import service
from aioucx.rpc import wire
from aioucx.rpc.connection import Connection

_ROUND_TRIPS_AHEAD = 4  # of reading that a stream's window grows to cover


class RemoteError(aioucx.Error):
    """The method raised, or the server could not call it or send its result.

    Attributes:
        type_name: The name of the exception's class, such as `"KeyError"`.
        text: The exception's text, up to 4,096 characters.
    """

    def __init__(self, type_name: str, text: str) -> None:
        super().__init__(type_name, text)
        self.type_name = type_name
        self.text = text

    def __str__(self) -> str:
        return f"{self.type_name}: {self.text}" if self.text else self.type_name


class Client:
    """Calls the methods of one server, from any number of tasks on one loop.

    It connects when a call needs that, also after a loss, and waits for the server for up to
    `connect_timeout`. Leaving `async with` closes it.

    Args:
        host: The server's address or name.
        port: The server's port.
        config: The worker's settings. `max_message_size` bounds a result.
        ssl: As for `aioucx.connect`.
        server_hostname: As for `aioucx.connect`.
    """

    def __init__(
        self,
        host: str,
        port: int,
        *,
        config: aioucx.Config | None = None,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
    ) -> None:
        config = service.checked_config(config)
        self._dialer = service.Dialer(host, port, config, ssl, server_hostname)
        self._current: Connection | None = None
        self._connections: set[Connection] = set()  # retired ones finish their calls
        self._attempt: asyncio.Task[Connection | Exception] | None = None
        self._attempt_ended = asyncio.Event()
        self._closed = False

    def __repr__(self) -> str:
        return f"<Client of {self._dialer}{', closed' if self._closed else ''}>"

    def call(self, name: str, /, *args: object, **kwargs: object) -> Coroutine[Any, Any, Any]:
        """Run a method, once at most, and return its result. Cancelling this cancels the method.

        Raises:
            RemoteError: The method raised, is unknown, or does not take these arguments.
            ConnectError: The server cannot be reached, so the method has not run.
            PeerLostError: The connection ended during the call. The method may have run.
            TruncatedError: The result is larger than `max_message_size`.
        """
        return self._call(_request(name, args, kwargs))

    async def _call(self, request: bytes | Exception) -> Any:
        if isinstance(request, Exception):
            raise request
        connection = self._current
        if not (connection and connection.is_fresh and connection.try_take_slot(wire.CALL)):
            connection = await self._take_slot(wire.CALL)
        endpoint, number = connection.endpoint, next(connection.numbers)
        try:
            await wire.send_request(endpoint, wire.CALL | number, request)
            reply = await endpoint.recv(wire.REPLY | number)
        except BaseException as error:
            connection.abandon(wire.CALL, number)
            if isinstance(error, ConnectionError):
                raise connection.explain(error) from None
            raise
        connection.release_slot(wire.CALL)
        return _value_of(reply.data)

    def stream(self, name: str, /, *args: object, **kwargs: object) -> AsyncGenerator[Any, None]:
        """Iterate over what an async generator yields. It raises as `call` does.

        The generator runs only a window ahead of the loop that reads it. Closing or dropping the
        iterator cancels the generator. Cancelling the wait for an item loses none.
        """
        return _Items(self._open, _request(name, args, kwargs))

    async def _open(self, request: bytes | Exception) -> "_Stream":
        if isinstance(request, Exception):
            raise request
        return _Stream(await self._take_slot(wire.OPEN), request)

    async def close(self) -> None:
        """Cancel the calls under way, which raise `EndpointClosedError`, and disconnect."""
        self._closed = True
        if self._attempt is not None:
            self._attempt.cancel()
            await asyncio.wait([self._attempt])
        await asyncio.gather(*(connection.close() for connection in self._connections))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _take_slot(self, kind: int) -> Connection:
        while True:
            connection = self._current
            if not (connection and connection.is_fresh):
                connection = await self._connected()
            if await connection.take_slot(kind):
                return connection

    async def _connected(self) -> Connection:
        """A connection that has just answered. The calls that need one share an attempt."""
        if self._attempt is None:
            return await self._join_attempt()
        deadline = monotonic() + self._dialer.config.connect_timeout
        try:
            return await self._join_attempt()
        except aioucx.ConnectError:  # It began before this call, which has time left.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(deadline - monotonic()):
                    return await self._join_attempt()
            raise

    async def _join_attempt(self) -> Connection:
        if self._attempt is None and not self._closed:
            self._attempt_ended = asyncio.Event()
            self._attempt = service.spawn(self._connect())
            self._attempt.add_done_callback(self._end_attempt)
        if (attempt := self._attempt) is not None:
            await self._attempt_ended.wait()
        if attempt is None or attempt.cancelled() or self._closed:
            raise aioucx.EndpointClosedError(f"the client of {self._dialer} is closed")
        if isinstance(outcome := attempt.result(), Exception):
            raise outcome.with_traceback(None)
        return outcome

    def _end_attempt(self, _: object) -> None:
        self._attempt = None
        self._attempt_ended.set()

    async def _connect(self) -> Connection | Exception:
        last, self._current = self._current, None
        if last is not None and await last.refresh():
            self._current = last
            return last
        try:
            self._current = connection = await self._dialer.dial(Connection.greet)
        except Exception as error:  # for the calls that still wait, if any do
            return error
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection


class _Items(AsyncGenerator[Any, None]):
    """A stream's iterator. A real generator would end for good if a read of it timed out."""

    def __init__(
        self, open: Callable[[bytes | Exception], Awaitable["_Stream"]], request: bytes | Exception
    ) -> None:
        self._open, self._request = open, request
        self._stream: _Stream | None = None
        self._end: Exception | None = None
        self._reading = asyncio.Lock()

    def __del__(self) -> None:
        if self._stream is not None:
            self._stream.close_soon()

    async def asend(self, value: None) -> Any:
        try:
            async with self._reading:
                if self._end is not None:
                    raise self._end.with_traceback(None)
                try:
                    self._stream = self._stream or await self._open(self._request)
                    if (reply := await self._stream.take()) == wire.END:
                        raise StopAsyncIteration
                    return _value_of(reply)
                except Exception as error:
                    self._finish(error)
                    raise
        finally:
            del self  # or a cancelled read's traceback would keep the stream open

    __anext__ = lambda self: self.asend(None)  # noqa: E731

    async def athrow(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        self._finish(aioucx.EndpointClosedError("the stream was closed before its end"))
        raise error or kind

    def _finish(self, end: Exception) -> None:
        self._end = self._end or end
        if self._stream is not None:
            self._stream.close()


class _Stream:
    """Receives a stream's replies as they come, so that they take none of the others' credit."""

    def __init__(self, connection: Connection, request: bytes) -> None:
        self._connection = connection
        self._number = next(connection.numbers)
        self._replies: asyncio.Queue[bytearray | Exception] = asyncio.Queue()
        self._window = wire.WINDOW
        self._owed = 0  # bytes by which the server may go on, and has not been told
        self._taken, self._taken_since = 0, monotonic()  # bytes, for the program's rate
        self._ended = False
        self._reader = service.spawn(self._read(request))
        self._reader.add_done_callback(self._finish)

    async def take(self) -> bytearray:
        endpoint, tag = self._connection.endpoint, wire.MORE | self._number
        if self._taken >= self._window:
            self._widen()
        if self._owes_more:
            more, self._owed = wire.pack_count(self._owed), 0
            with contextlib.suppress(ConnectionError):  # which comes after the items at hand
                await endpoint.send(more, tag)
        reply = await self._replies.get()
        if isinstance(reply, Exception):
            raise reply
        self._owed += len(reply) + wire.ITEM_COST
        self._taken += len(reply) + wire.ITEM_COST
        if self._owes_more:  # Now, if it can be, so that more comes while this item is in use.
            with contextlib.suppress(ConnectionError):
                if endpoint.try_send(wire.pack_count(self._owed), tag):
                    self._owed = 0
        return reply

    def close(self) -> None:
        self._reader.cancel()

    def close_soon(self) -> None:
        """As `close`, from a finaliser, which may run on any thread."""
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._reader.get_loop().call_soon_threadsafe(self.close)

    @property
    def _owes_more(self) -> bool:
        return self._owed >= wire.WINDOW // 2 and not self._reader.done()

    def _widen(self) -> None:
        """Grow the window, if the program reads so quickly that the round trip would hold it up."""
        now, round_trip = monotonic(), self._connection.round_trip
        if now > self._taken_since + round_trip:
            rate = self._taken / (now - self._taken_since)
            wanted = min(int(_ROUND_TRIPS_AHEAD * round_trip * rate), wire.MAX_WINDOW)
            self._owed += max(wanted - self._window, 0)
            self._window = max(wanted, self._window)
            self._taken, self._taken_since = 0, now

    async def _read(self, request: bytes) -> None:
        endpoint = self._connection.endpoint
        try:
            await wire.send_request(endpoint, wire.OPEN | self._number, request)
            while not self._ended:
                reply = (await endpoint.recv(wire.REPLY | self._number)).data
                self._ended = wire.ends_stream(reply)
                self._replies.put_nowait(reply)
        except ConnectionError as error:
            self._replies.put_nowait(self._connection.explain(error))
        except Exception as error:
            self._replies.put_nowait(error)

    def _finish(self, _: object) -> None:
        if self._ended:
            self._connection.release_slot(wire.OPEN)
        else:
            self._replies.put_nowait(aioucx.PeerLostError("the stream's task was cancelled"))
            self._connection.abandon(wire.OPEN, self._number)


def _request(name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> bytes | Exception:
    """The arguments as they are now, or the error for whoever awaits the call."""
    if not isinstance(name, str):
        return TypeError(f"a method's name must be a str, not {type(name).__name__}")
    try:
        return service.encode((name, args, kwargs))
    except Exception as error:
        return error


def _value_of(data: bytearray) -> Any:
    reply = service.decode(data, "the server's reply")
    if type(reply) is list and len(reply) == 1:
        return reply[0]
    match reply:
        case [str(type_name), str(text)]:
            raise RemoteError(type_name, text)
    raise aioucx.DecodeError("the server's reply is neither a result nor an error")
