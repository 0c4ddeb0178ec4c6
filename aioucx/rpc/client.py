"""The client, as a program sees it."""

import asyncio
import operator
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping
from ssl import SSLContext
from typing import Any, Self, TypeVar, cast

import aioucx
from aioucx.config import checked_config
from aioucx.rpc.calling import Caller
from aioucx.rpc.calls import Middleware, checked_middleware
from aioucx.rpc.errors import checked_types
from aioucx.rpc.interfaces import Stub
from aioucx.rpc.monitoring import Snapshot, Stats
from aioucx.rpc.pool import Pool
from aioucx.rpc.request import Options, Request
from aioucx.rpc.stream import Stream
from aioucx.services.dialing import Dialer
from aioucx.services.tasks import from_finaliser, warn_unclosed

T = TypeVar("T")


class View:
    """A client's calls with some options set. It is cheap to make, and needs no closing."""

    def __init__(self, caller: Caller, options: Options, client: "View | None") -> None:
        self._caller = caller
        self._options = options
        self._client = client  # which would close if it were dropped

    def call(self, name: str, /, *args: object, **kwargs: object) -> Coroutine[Any, Any, Any]:
        """Run a method at most once, and return its result. Cancelling this cancels the method.

        The arguments are copied at once. If you pass an async iterator, the method gets an async
        iterator over its items.

        Raises:
            RemoteError: The method raised, is unknown, or does not take these arguments.
            TimeoutError: The time that `options` gave it ran out.
            ConnectError: No server can be reached, so the method has not run.
            PeerLostError: The connection ended during the call. The method may have run.
            TruncatedError: The result is larger than `max_message_size`.
        """
        return self._caller.run(Request(name, args, kwargs, self._options), None, self)

    def stream(self, name: str, /, *args: object, **kwargs: object) -> AsyncGenerator[Any, None]:
        """Iterate over what an async generator yields. It raises as `call` does.

        The generator starts at the first read, and pauses when it is too far ahead of you. Closing
        or dropping the iterator cancels it. Cancelling a read loses no item.
        """
        return Stream(self._caller, Request(name, args, kwargs, self._options), self)

    def stub(self, interface: Callable[..., T]) -> T:
        """An object with the public async methods of a class, each of which calls the server's."""
        return cast(T, Stub(interface, self.call, self.stream))

    def options(
        self,
        *,
        timeout: float | str | None = None,
        metadata: Mapping[str, object] | None = None,
        read_ahead: int | None = None,
    ) -> "View":
        """A view whose calls have these options, and otherwise those of this one.

        Args:
            timeout: The time for each call or whole stream, in seconds or as text. It travels with
                the call, and also limits the calls that its method makes.
            metadata: Values by name, for `rpc.context().metadata`. They are added to earlier ones.
            read_ahead: How many items a stream's generator may make before you have finished with
                them. With 1, it makes each item only when you ask for it.
        """
        options = self._options.updated(timeout, metadata, read_ahead)
        return View(self._caller, options, self._client or self)


class Client(View):
    """Calls the methods of a server or of its replicas, from any number of tasks on one loop.

    It connects at the first call, and again after a lost connection. It waits for a server for up
    to `connect_timeout`. Leaving `async with` closes it.

    Args:
        host: The server's address or name. For replicas, pass a list of `(host, port)`. Every
            address of every name is then a replica, and each call goes to the least busy one that
            answers.
        port: The server's port, unless `host` is a list.
        middleware: Functions that run around each call or stream, the first outermost.
        errors: Exception classes to raise in place of `RemoteError`. A method's exception arrives
            as its own class, or its nearest base class, if that is listed.
        config: The worker's settings. `max_message_size` bounds a result.
        ssl: As for `aioucx.connect`.
        server_hostname: As for `aioucx.connect`.
    """

    def __init__(
        self,
        host: str | Iterable[tuple[str, int]],
        port: int | None = None,
        *,
        middleware: Iterable[Middleware] = (),
        errors: Iterable[type[Exception]] = (),
        config: aioucx.Config | None = None,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
    ) -> None:
        config = checked_config(config)
        dialers = [Dialer(*each, config, ssl, server_hostname) for each in _addresses(host, port)]
        pool = Pool(dialers, spread=not isinstance(host, str))
        caller = Caller(pool, checked_middleware(middleware), checked_types(errors))
        super().__init__(caller, Options(), None)

    def __repr__(self) -> str:
        pool = self._caller.pool
        return f"<Client of {pool}{', closed' if pool.closed else ''}>"

    def __del__(self) -> None:
        if hasattr(self, "_caller") and not (pool := self._caller.pool).closed:
            for connection in [*pool.connections][:1]:
                from_finaliser(connection.task.get_loop(), pool.close)
                warn_unclosed(self)

    def stats(self) -> Stats:
        """Calls, errors and latency by method. Any thread may call this."""
        pool = self._caller.pool
        return self._caller.monitor.stats(str(pool), len(pool.connections))

    def inspect(self) -> Snapshot:
        """The calls under way, and how each replica is doing.

        Print the result to read it. Any thread may call this.
        """
        calls, replicas = self._caller.monitor.calls(), self._caller.pool.describe()
        return Snapshot(calls=calls, replicas=replicas, stats=self.stats())

    async def close(self) -> None:
        """Cancel the calls under way, which raise `EndpointClosedError`, and disconnect."""
        while tasks := [task for task in self._caller.pool.close() if not task.done()]:
            await asyncio.wait(tasks)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _addresses(host: object, port: int | None) -> list[tuple[str, int]]:
    if isinstance(host, str):
        given: list[Any] = [(host, port)]
    elif isinstance(host, Iterable) and port is None:
        given = list(host)
    else:
        raise TypeError("a Client takes a host and a port, or one list of (host, port)")
    if not given:
        raise ValueError("a Client needs at least one (host, port)")
    return [_address(each) for each in given]


def _address(given: Any) -> tuple[str, int]:
    match given:
        case [str(host), port] if hasattr(port, "__index__"):
            if not 0 <= port <= 0xFFFF:
                raise ValueError(f"port must be from 0 to 65535, not {port}")
            return host, operator.index(port)
    raise TypeError(
        f"expected a host as a str and a port as an int, not {given!r}: "
        'write Client("shop", 9000), or Client([("shop", 9000), ...]) for replicas'
    )
