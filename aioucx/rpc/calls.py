"""A call as methods and middleware see it."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

import aioucx
from aioucx.rpc import wire
from aioucx.services.messages import decode, encode

CLOCK_STEP = 0.002  # seconds by which a timer may be early, as uvloop counts in milliseconds
_TEXT_OVERHEAD = 5  # bytes that msgpack adds to a text or a dict, at most

Proceed = Callable[[], Awaitable[Any]]
Middleware = Callable[["Call", Proceed], Awaitable[Any]]
"""An async function of a `Call` and of `proceed`, which it awaits to get the call's result."""


class Call:
    """One call or stream, from `rpc.context()` or as middleware is given it.

    Attributes:
        method: The method's name.
        metadata: What the caller sent beside the arguments. A client's middleware may change it.
        endpoint: The connection, with the peer's address and certificate. Send and receive nothing
            on it. At a client it is `None` until the call has left.
    """

    __slots__ = ("_began", "_deadline", "_loop", "_state", "endpoint", "metadata", "method")

    def __init__(self, method: str, loop: asyncio.AbstractEventLoop, endpoint: Any = None) -> None:
        self.method: str = method
        self.metadata: dict[str, Any] = {}
        self.endpoint: aioucx.Endpoint = endpoint
        self._loop = loop
        self._began = loop.time()
        self._deadline = math.inf
        self._state: str | None = "waiting for its turn"  # for `inspect`; `None` once it has ended

    def __repr__(self) -> str:
        return f"<Call of {self.method!r}>"

    @property
    def time_left(self) -> float | None:
        """The seconds until its time runs out, or `None` if it has no limit."""
        return None if self._deadline == math.inf else max(self._deadline - self._loop.time(), 0.0)


served: ContextVar[Call | None] = ContextVar("aioucx.rpc.served", default=None)


def context() -> Call:
    """The call that the running method serves."""
    if (call := served.get()) is None:
        raise RuntimeError("rpc.context() and rpc.caller() work only inside a method")
    return call


def caller() -> aioucx.Endpoint:
    """The endpoint of the client that the running method serves: `rpc.context().endpoint`."""
    return context().endpoint


def through(middleware: tuple[Middleware, ...], call: Call, proceed: Proceed) -> Awaitable[Any]:
    """Run `proceed` inside the middleware, of which the first is outermost."""
    for each in reversed(middleware):
        proceed = partial(each, call, proceed)
    return proceed()


def checked_middleware(middleware: Iterable[Middleware]) -> tuple[Middleware, ...]:
    if not isinstance(middleware, Iterable) or not all(map(callable, chain := tuple(middleware))):
        raise TypeError(f"middleware must be a list of async functions, not {middleware!r}")
    return chain


def checked_metadata(metadata: Mapping[str, object]) -> dict[str, Any]:
    """A deep copy of it, as it will arrive."""
    if type(metadata) is dict and _is_short_text(metadata):
        return dict(metadata)
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    for key in metadata:
        if not isinstance(key, str):
            raise TypeError(f"the keys of metadata must be str, not {key!r:.200}")
    try:
        encoded = encode(dict(metadata))
    except TypeError as error:
        raise TypeError(f"the metadata cannot be encoded: {error}") from None
    if len(encoded) > wire.MAX_METADATA:
        raise ValueError(f"metadata may have {wire.MAX_METADATA} bytes, not {len(encoded)}")
    return cast(dict[str, Any], decode(encoded, "the metadata"))


def _is_short_text(metadata: dict[Any, Any]) -> bool:
    """Whether it surely fits, and needs no deep copy. Most metadata is like that."""
    size = _TEXT_OVERHEAD
    for key, value in metadata.items():
        if not (type(key) is str and type(value) is str and key.isascii() and value.isascii()):
            return False
        size += len(key) + len(value) + 2 * _TEXT_OVERHEAD
    return size <= wire.MAX_METADATA
