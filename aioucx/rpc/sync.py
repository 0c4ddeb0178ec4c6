"""The client for programs without an event loop. It runs `rpc.Client` in a thread of its own."""

import contextlib
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from ssl import SSLContext
from typing import Any, Self

import aioucx
from aioucx.rpc import client
from aioucx.rpc.calls import Middleware
from aioucx.rpc.interfaces import Stub
from aioucx.rpc.monitoring import Snapshot, Stats
from aioucx.services.blocking import BlockingReader, LoopThread, pulled_in_thread

__all__ = ["Client", "Stream", "View"]


class Stream(Iterator[Any]):
    """The items of a stream. Closing it, leaving its `with` or dropping it cancels the method."""

    def __init__(self, thread: LoopThread, items: AsyncGenerator[Any, None], view: "View") -> None:
        self._thread = thread
        self._items = items
        self._reader = BlockingReader(thread, items)
        self._view = view  # whose client would close if it were dropped

    def __del__(self) -> None:
        self._reader.forget()

    def __next__(self) -> Any:
        return self._reader.next()

    def close(self) -> None:
        """Cancel the generator, and discard the unread items."""
        with contextlib.suppress(aioucx.EndpointClosedError):  # with its client
            self._thread.run(self._items.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class View:
    """As `rpc.View`, with calls that block, and iterators in place of async iterators."""

    def __init__(self, thread: LoopThread, view: client.View, owner: "View | None") -> None:
        self._thread = thread
        self._view = view
        self._owner = owner  # which would close if it were dropped

    def call(self, name: str, /, *args: object, **kwargs: object) -> Any:
        """As `rpc.Client.call`. Ctrl-C cancels the method.

        An argument that is an iterator is read in another thread, and arrives as an async iterator.
        """
        args, kwargs = _with_async_iterators(args, kwargs)
        return self._thread.run(self._view.call(name, *args, **kwargs))

    def stream(self, name: str, /, *args: object, **kwargs: object) -> Stream:
        """As `rpc.Client.stream`. Ctrl-C during a read loses no item."""
        args, kwargs = _with_async_iterators(args, kwargs)
        return Stream(self._thread, self._view.stream(name, *args, **kwargs), self)

    def stub(self, interface: type) -> Any:
        """As `rpc.Client.stub`, with methods that block. Type checkers cannot check these."""
        return Stub(interface, self.call, self.stream)

    def options(
        self,
        *,
        timeout: float | str | None = None,
        metadata: Mapping[str, object] | None = None,
        read_ahead: int | None = None,
    ) -> "View":
        """As `rpc.Client.options`."""
        view = self._view.options(timeout=timeout, metadata=metadata, read_ahead=read_ahead)
        return View(self._thread, view, self._owner or self)


class Client(View):
    """As `rpc.Client`, for any number of threads. Leaving `with` closes it.

    Its middleware is async, as for `rpc.Client`, and runs on the client's thread with the context
    variables of the thread that calls.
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
        self._client = client.Client(
            host,
            port,
            middleware=middleware,
            errors=errors,
            config=config,
            ssl=ssl,
            server_hostname=server_hostname,
        )
        super().__init__(LoopThread(self, "client"), self._client, None)
        self._thread.cleanup.push_async_callback(self._client.close)

    def __repr__(self) -> str:
        return repr(self._client)

    def stats(self) -> Stats:
        """As `rpc.Client.stats`."""
        return self._client.stats()

    def inspect(self) -> Snapshot:
        """As `rpc.Client.inspect`."""
        return self._client.inspect()

    def close(self) -> None:
        """Cancel the calls under way, which raise `EndpointClosedError`, and disconnect."""
        self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _with_async_iterators(
    args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    def adapted(value: object) -> object:
        return pulled_in_thread(value) if isinstance(value, Iterator) else value

    return tuple(map(adapted, args)), {name: adapted(value) for name, value in kwargs.items()}
