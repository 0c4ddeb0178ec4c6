"""The publisher: routes each event to its subscribers' feeds, and keeps the retained ones."""

import asyncio
import contextlib
import logging
import threading
from ssl import SSLContext
from typing import Any

import aioucx
from aioucx.config import checked_config
from aioucx.pubsub import wire
from aioucx.pubsub.backlog import EVENT_COST, Backlog
from aioucx.pubsub.feed import Feed
from aioucx.pubsub.monitoring import Snapshot, Stats
from aioucx.pubsub.routes import Routes
from aioucx.services import arguments
from aioucx.services.dialing import SHORT_GRACE
from aioucx.services.messages import KIND_BITS, NUMBER_BITS, ProtocolError, decode, unexpected
from aioucx.services.server import MAX_GREETING, Service
from aioucx.services.tasks import spawn
from aioucx.units import format_size

_LINGER = 0.001  # seconds for which events gather, while each loop iteration brings more


async def serve(
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    backlog: int = 1000,
    config: aioucx.Config | None = None,
    ssl: SSLContext | None = None,
    reuse_port: bool = False,
) -> "Publisher":
    """Start a publisher.

    Args:
        host: The address to listen on.
        port: The port to listen on. 0 picks a free one.
        backlog: How many events may wait for one subscriber, before the oldest are dropped. The
            limit applies at the publisher, and again at the subscriber.
        config: The worker's settings. `recv_budget` bounds the bytes of each backlog, and of the
            retained events.
        ssl: As for `aioucx.listen`.
        reuse_port: Whether other processes of this user may serve the same port.
    """
    config = checked_config(config)
    publisher = Publisher(arguments.positive(backlog, "backlog"), config)
    return await publisher._listen(host, port, config, ssl, reuse_port)  # noqa: SLF001


class Publisher(Service):
    """What `serve` returns. Leaving `async with` shuts it down, which sends what is queued."""

    def __init__(self, backlog: int, config: aioucx.Config) -> None:
        super().__init__(logging.getLogger("aioucx.pubsub"), wire.SUBSCRIBE, wire.NAME)
        self._backlog = backlog
        self._budget = config.recv_budget
        self._sends_at_once = config.progress == "thread"  # as the loop may not be back for long
        self._thread = threading.get_ident()
        self._feeds: dict[Feed, None] = {}
        self._routes = Routes[Feed]()
        self._retained: dict[str, bytes] = {}  # by topic, in the order of publishing
        self._retained_size = 0
        self._published = 0
        self._dropped = 0  # for subscribers that have left
        self._gathered = 0  # events since the feeds were last woken
        self._due: dict[Feed, None] = {}

    def publish(self, topic: str, value: object, *, retain: bool = False) -> None:
        """Queue an event for each subscriber to a prefix of `topic`. It never waits.

        The value is encoded before this returns, so you may change it afterwards. With `retain`,
        the event also replaces the topic's retained one, which later subscribers get first.

        Raises:
            ValueError: The retained events would exceed `recv_budget`. Nothing is published.
            EndpointClosedError: The publisher is shut down, or shutting down.
        """
        self._check_thread()
        if self._stopping:
            raise aioucx.EndpointClosedError(f"the publisher on port {self.port} is shut down")
        wire.check_topic(topic)
        event = wire.pack_event(topic, value, retain)
        feeds = self._routes.find(topic)
        if retain:
            self._retain(topic, event)
            for feed in feeds:
                feed.backlog.forget(topic)
        self._published += 1
        for feed in feeds:
            feed.backlog.append(event)
            if self._sends_at_once:
                feed.send_now()
        self._due |= feeds
        if not self._gathered:
            self._loop.call_soon(self._wake_feeds, 0, self._loop.time() + _LINGER)
        self._gathered += 1

    def forget(self, topic: str) -> None:
        """Drop the topic's retained event, if it has one. Subscribers are not told."""
        self._check_thread()
        wire.check_topic(topic)
        self._retained_size -= _cost(self._retained.pop(topic, None))
        for feed in self._feeds:
            feed.backlog.forget(topic)

    def stats(self) -> Stats:
        """Its counters, and each subscriber's lag. Any thread may call this."""
        subscribers = tuple(feed.stats() for feed in self._feeds.copy())
        return Stats(
            address=self._address,
            published=self._published,
            dropped=self._dropped + sum(each.dropped for each in subscribers),
            retained=len(self._retained),
            retained_bytes=self._retained_size,
            subscribers=subscribers,
        )

    def inspect(self) -> Snapshot:
        """Its subscribers, the furthest behind first.

        Print the result to read it. Any thread may call this.
        """
        stats = self.stats()
        by_lag = sorted(stats.subscribers, key=lambda each: -each.lag)
        return Snapshot(subscribers=tuple(by_lag), stats=stats)

    def _check_thread(self) -> None:
        if threading.get_ident() != self._thread:
            raise RuntimeError("a publisher belongs to its loop: use loop.call_soon_threadsafe")

    def _retain(self, topic: str, event: bytes) -> None:
        size = self._retained_size + _cost(event) - _cost(self._retained.get(topic))
        if size > self._budget:
            raise ValueError(
                f"retaining {topic!r} would exceed recv_budget={format_size(self._budget)}: "
                "forget some topics, or raise that setting"
            )
        self._retained.pop(topic, None)
        self._retained[topic], self._retained_size = event, size

    def _retained_topic(self, event: wire.Packed) -> str | None:
        """The event's topic, unless it was never retained, or is no longer."""
        topic = wire.retained_topic(event)
        return topic if topic is not None and self._retained.get(topic) is event else None

    def _wake_feeds(self, seen: int, deadline: float) -> None:
        if seen < self._gathered < self._backlog // 4 and self._loop.time() < deadline:
            self._loop.call_soon(self._wake_feeds, self._gathered, deadline)
            return
        for feed in self._due:
            feed.wake()
        self._gathered = 0
        self._due.clear()

    async def _serve(self, endpoint: aioucx.Endpoint, greeting: Any) -> None:
        match greeting:
            case [prefixes, int(max_size)]:
                prefixes = _checked_prefixes(prefixes)
            case _:
                raise ProtocolError("the subscription is not prefixes and a size")
        feed = Feed(endpoint, Backlog(self._backlog, self._budget, self._retained_topic), max_size)
        self._feeds[feed] = None
        self._subscribe(feed, prefixes)
        watcher = spawn(self._watch(endpoint, feed))
        try:
            await endpoint.send_obj(self._backlog, wire.SUBSCRIBED)
            await feed.run()
            if watcher.done() and (violation := watcher.result()):
                raise violation
        except asyncio.CancelledError:  # The program ends, and what it has published is still due.
            feed.finish()
            with contextlib.suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(SHORT_GRACE):
                    await feed.run()
            raise
        finally:
            watcher.cancel()
            self._subscribe(feed, ())
            del self._feeds[feed]
            self._dropped += feed.backlog.lost

    async def _watch(self, endpoint: aioucx.Endpoint, feed: Feed) -> ProtocolError | None:
        """Follow what the subscriber says until it ends, and give any rule that it broke."""
        try:
            while True:
                message = await endpoint.recv(max_size=MAX_GREETING)
                kind, number = message.tag & KIND_BITS, message.tag & NUMBER_BITS
                if kind == wire.TAKEN:
                    feed.taken = number
                elif kind == wire.CHANGE:
                    self._subscribe(feed, _checked_prefixes(decode(message.data, "the change")))
                    await endpoint.send(b"", wire.CHANGED | number)
                else:
                    raise unexpected(message.tag, wire.NAME)
        except (ProtocolError, ConnectionError, aioucx.Error) as error:
            self._subscribe(feed, ())
            feed.backlog.clear()
            feed.finish()
            return None if isinstance(error, ConnectionError) else ProtocolError(str(error))

    def _subscribe(self, feed: Feed, prefixes: tuple[str, ...]) -> None:
        """Set a feed's prefixes, and give it the retained events that it newly wants."""
        old, new = dict.fromkeys(feed.prefixes), dict.fromkeys(prefixes)
        added = tuple(prefix for prefix in new if prefix not in old)
        for prefix in old:
            if prefix not in new:
                self._routes.discard(prefix, feed)
        for prefix in added:
            self._routes.add(prefix, feed)
        if added:
            events = [
                event
                for topic, event in self._retained.items()
                if topic.startswith(added) and not topic.startswith(feed.prefixes)
            ]
            feed.backlog.extend(feed.backlog.next_number, events, extra=True)
        feed.prefixes = tuple(new)
        feed.wake()

    def _wind_down(self) -> None:
        for feed in self._feeds:
            feed.finish()


def _cost(event: bytes | None) -> int:
    return 0 if event is None else len(event) + EVENT_COST


def _checked_prefixes(prefixes: object) -> tuple[str, ...]:
    if not isinstance(prefixes, list):
        raise ProtocolError("the prefixes are not a list")
    try:
        wire.check_prefixes(prefixes)
    except (TypeError, ValueError) as error:
        raise ProtocolError(str(error)) from None
    return tuple(prefixes)
