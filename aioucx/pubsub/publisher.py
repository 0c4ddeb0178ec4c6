"""The publisher: a bounded queue for each subscriber, and a task that sends it in batches."""

import asyncio
import contextlib
import logging
import threading
from collections import deque
from ssl import SSLContext
from time import monotonic
from typing import Any

import aioucx
from aioucx import service
from aioucx.pubsub import wire
from aioucx.pubsub.routes import Routes

_LINGER = 0.001  # seconds for which events gather, while each turn of the loop brings more


async def serve(
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    backlog: int = 1000,
    config: aioucx.Config | None = None,
    ssl: SSLContext | None = None,
) -> "Publisher":
    """Start a publisher.

    Args:
        host: The address to listen on.
        port: The port to listen on. 0 picks a free one.
        backlog: How many events may wait for one subscriber, here and again at its end, before
            the oldest are lost.
        config: The worker's settings.
        ssl: As for `aioucx.listen`.
    """
    publisher = Publisher(service.positive(backlog, "backlog"))
    return await publisher._listen(host, port, config, ssl)  # noqa: SLF001


class Publisher(service.Service):
    """What `serve` returns. Leaving `async with` shuts it down, which sends what is queued."""

    def __init__(self, backlog: int) -> None:
        super().__init__(logging.getLogger("aioucx.pubsub"), wire.SUBSCRIBE, wire.NAME)
        self._backlog = backlog
        self._feeds: set[_Feed] = set()
        self._routes = Routes[_Feed]()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._gathered = 0  # events since the feeds were last woken
        self._due: set[_Feed] = set()

    def publish(self, topic: str, value: object) -> None:
        """Queue an event for each subscriber to a prefix of `topic`. It never waits.

        The value is encoded once, at once, so it may be changed afterwards.

        Raises:
            EndpointClosedError: The publisher is shut down, or shutting down.
        """
        if threading.get_ident() != self._thread:
            raise RuntimeError("a publisher belongs to its loop: use loop.call_soon_threadsafe")
        if self._stopping:
            raise aioucx.EndpointClosedError(f"the publisher on port {self.port} is shut down")
        wire.check_topic(topic)
        feeds = self._routes.find(topic)
        # Encoded apart, so that a value that a subscriber cannot read costs it no other event.
        event = service.encode((topic, service.encode(value)))
        for feed in feeds:
            feed.queue.append(event)
            feed.offered += 1
        self._due.update(feeds)
        if not self._gathered:
            self._loop.call_soon(self._wake_feeds, 0, monotonic() + _LINGER)
        self._gathered += 1

    def _wake_feeds(self, seen: int, deadline: float) -> None:
        if seen < self._gathered < self._backlog // 4 and monotonic() < deadline:
            self._loop.call_soon(self._wake_feeds, self._gathered, deadline)
            return
        self._gathered = 0
        while self._due:
            self._due.pop().wake()

    async def _serve(self, endpoint: aioucx.Endpoint, greeting: Any) -> None:
        feed = _Feed(endpoint, self._backlog, *_checked_subscription(greeting))
        self._feeds.add(feed)
        for prefix in feed.prefixes:
            self._routes.add(prefix, feed)
        try:
            await feed.run()
        finally:
            self._feeds.remove(feed)
            for prefix in feed.prefixes:
                self._routes.discard(prefix, feed)

    def _wind_down(self) -> None:
        for feed in self._feeds:
            feed.finish()


def _checked_subscription(greeting: Any) -> tuple[tuple[str, ...], int]:
    match greeting:
        case [list(prefixes), int(max_size)]:
            try:
                wire.check_prefixes(prefixes)
            except (TypeError, ValueError) as error:
                raise service.ProtocolError(str(error)) from None
            return tuple(prefixes), max_size
    raise service.ProtocolError("the subscription is not prefixes and a size")


class _Feed:
    """The events on their way to one subscriber, numbered so that it can count those lost."""

    def __init__(
        self, endpoint: aioucx.Endpoint, backlog: int, prefixes: tuple[str, ...], max_size: int
    ) -> None:
        self.prefixes = prefixes
        self._endpoint = endpoint
        self._backlog = backlog
        self._batch_size = min(wire.BATCH_SIZE, max_size) - wire.LIST_HEADER.size
        self.queue: deque[bytes] = deque(maxlen=backlog)
        self.offered = 0
        self._finishing = False
        self._idle: asyncio.Future[None] | None = None

    def finish(self) -> None:
        """Let `run` return once the queue is sent."""
        self._finishing = True
        self.wake()

    async def run(self) -> None:
        endpoint, loop = self._endpoint, asyncio.get_running_loop()
        watcher = service.spawn(self._watch())
        try:
            await endpoint.send_obj(self._backlog, wire.SUBSCRIBED)
            unconfirmed = 0
            while self.queue or not self._finishing:
                if not self.queue:
                    self._idle = loop.create_future()
                    await self._idle
                elif unconfirmed < self._backlog:
                    tag = wire.EVENTS | (self.offered - len(self.queue)) & wire.NUMBER_BITS
                    batch = self._take_batch(self._backlog - unconfirmed)
                    unconfirmed += len(batch)
                    await wire.send_events(endpoint, tag, batch)
                else:
                    # The transport would take far more, and keep the oldest, not the newest.
                    await endpoint.flush()
                    unconfirmed = 0
        finally:
            watcher.cancel()

    def _take_batch(self, most: int) -> list[bytes]:
        queue = self.queue
        batch = [queue.popleft()]
        room = self._batch_size - len(batch[0])
        for _ in range(min(most - 1, len(queue))):
            room -= len(queue[0])
            if room < 0:
                break
            batch.append(queue.popleft())
        return batch

    async def _watch(self) -> None:
        """A subscriber says nothing more, so whatever comes is its end."""
        with contextlib.suppress(aioucx.Error):
            await self._endpoint.recv(max_size=0)
        self.queue = deque(maxlen=0)
        self.finish()

    def wake(self) -> None:
        idle, self._idle = self._idle, None
        if idle is not None and not idle.done():
            idle.set_result(None)
