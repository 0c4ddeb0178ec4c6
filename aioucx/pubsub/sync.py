"""Publish and subscribe for programs without an event loop. Each object runs one in a thread."""

import contextlib
import math
from collections.abc import Awaitable, Callable, Iterator
from ssl import SSLContext
from typing import Self, TypeVar

import aioucx
from aioucx.pubsub import publisher, subscription
from aioucx.pubsub.monitoring import Snapshot, Stats
from aioucx.pubsub.subscription import Event
from aioucx.services.blocking import BlockingReader, LoopThread
from aioucx.services.dialing import SHORT_GRACE
from aioucx.services.server import GRACE
from aioucx.units import seconds_of

__all__ = ["Publisher", "Subscription", "serve", "subscribe"]

T = TypeVar("T")


def serve(
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    backlog: int = 1000,
    config: aioucx.Config | None = None,
    ssl: SSLContext | None = None,
    reuse_port: bool = False,
) -> "Publisher":
    """As `pubsub.serve`."""
    return Publisher(
        lambda: publisher.serve(
            host, port, backlog=backlog, config=config, ssl=ssl, reuse_port=reuse_port
        )
    )


def subscribe(
    host: str,
    port: int,
    *prefixes: str,
    config: aioucx.Config | None = None,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
) -> "Subscription":
    """As `pubsub.subscribe`."""
    return Subscription(
        lambda: subscription.subscribe(
            host, port, *prefixes, config=config, ssl=ssl, server_hostname=server_hostname
        )
    )


class Publisher:
    """As `pubsub.Publisher`, for any number of threads. Events leave while your program computes.

    Leaving `with`, dropping it or the program's exit shuts it down, which sends what is queued.
    """

    def __init__(self, start: Callable[[], Awaitable[publisher.Publisher]]) -> None:
        self._thread = LoopThread(self, "publisher")
        self._publisher = self._thread.enter(start)

    def __repr__(self) -> str:
        return repr(self._publisher)

    @property
    def port(self) -> int:
        """The UDP port to connect to."""
        return self._publisher.port

    @property
    def worker(self) -> aioucx.Worker:
        """Its worker, only for `inspect` and `stats`."""
        return self._publisher.worker

    def publish(self, topic: str, value: object, *, retain: bool = False) -> None:
        """As `pubsub.Publisher.publish`. It waits for no subscriber."""
        self._thread.run(_call(lambda: self._publisher.publish(topic, value, retain=retain)))

    def forget(self, topic: str) -> None:
        """As `pubsub.Publisher.forget`."""
        self._thread.run(_call(lambda: self._publisher.forget(topic)))

    def stats(self) -> Stats:
        """As `pubsub.Publisher.stats`."""
        return self._publisher.stats()

    def inspect(self) -> Snapshot:
        """As `pubsub.Publisher.inspect`."""
        return self._publisher.inspect()

    def shutdown(self, grace: float | str = GRACE) -> None:
        """As `pubsub.Publisher.shutdown`."""
        seconds = seconds_of(grace, "grace")
        try:
            with contextlib.suppress(aioucx.EndpointClosedError):  # it is shut down already
                self._thread.run(self._publisher.shutdown(seconds))
        finally:
            self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.shutdown(GRACE if error_type is None else SHORT_GRACE)


class Subscription(Iterator[Event]):
    """As `pubsub.Subscription`, but an iterator. Ctrl-C during a read loses no event."""

    def __init__(self, start: Callable[[], Awaitable[subscription.Subscription]]) -> None:
        self._thread = LoopThread(self, "subscription")
        self._events = self._thread.enter(start)
        self._reader = BlockingReader(self._thread, self._events)

    def __repr__(self) -> str:
        return repr(self._events)

    def __next__(self) -> Event:
        try:
            return self.recv()
        except aioucx.EndpointClosedError:
            raise StopIteration from None

    def recv(self, timeout: float | str = math.inf) -> Event:
        """The next event.

        Raises:
            TimeoutError: None came in time. Nothing is lost.
            EndpointClosedError: The subscription is closed.
        """
        try:
            return self._reader.next(seconds_of(timeout, "timeout"))
        except StopIteration:
            raise aioucx.EndpointClosedError("the subscription is closed") from None

    def add(self, prefix: str) -> None:
        """As `pubsub.Subscription.add`."""
        self._thread.run(self._events.add(prefix))

    def remove(self, prefix: str) -> None:
        """As `pubsub.Subscription.remove`."""
        self._thread.run(self._events.remove(prefix))

    def close(self) -> None:
        """Unsubscribe, discard the unread events, and end the iteration."""
        self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def _call(function: Callable[[], T]) -> T:
    return function()
