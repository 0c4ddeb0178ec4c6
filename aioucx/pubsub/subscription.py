"""The subscriber: a task reads all the time into a bounded queue, so the oldest events go first."""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass
from ssl import SSLContext
from time import monotonic
from typing import Any, Self

import aioucx
from aioucx import service
from aioucx.pubsub import wire

_TURN = 0.001  # seconds for which a program may take events without letting newer ones in
_TURNS_TO_CATCH_UP = 3  # of the loop: for the socket, the receive, and the queue
_LONGEST_PAUSE = 2.0  # seconds between attempts that are refused
_RECONNECTED = 1 << 64  # the step in the events' numbers from one connection to the next

_log = logging.getLogger("aioucx.pubsub")


@dataclass(slots=True)
class Event:
    """What a subscription yields."""

    topic: str
    """The topic that it was published under."""
    value: Any
    """The value, as `recv_obj` would give it."""
    missed: int | None
    """How many events were lost just before it: normally 0, and `None` after a reconnect."""


async def subscribe(
    host: str,
    port: int,
    *prefixes: str,
    config: aioucx.Config | None = None,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
) -> "Subscription":
    """Subscribe to the topics that begin with any of `prefixes`, or to all if none is given.

    It waits for the publisher for up to `connect_timeout`, and returns when the publisher knows
    of the subscription. Cancelling it leaves nothing behind. `config`, `ssl` and
    `server_hostname` are as for `aioucx.connect`.

    Raises:
        ConnectError: The publisher cannot be reached, or refused.
    """
    wire.check_prefixes(prefixes)
    dialer = service.Dialer(host, port, service.checked_config(config), ssl, server_hostname)
    subscription = Subscription(dialer, prefixes or ("",))
    await subscription._start()  # noqa: SLF001
    return subscription


class Subscription:
    """An async iterator over `Event`s, which reconnects by itself until it is closed.

    Cancelling the wait for an event loses none. An event that is larger than `max_message_size`,
    or cannot be decoded here, raises `TruncatedError` or `DecodeError` in its turn and counts as
    missed; the iteration can go on. An error that no retry can mend, such as a `ConfigError`, is
    raised by every read after the last event. Leaving `async with` closes it.
    """

    _reader: asyncio.Task[None]

    def __init__(self, dialer: service.Dialer, prefixes: tuple[str, ...]) -> None:
        self._dialer = dialer
        self._prefixes = prefixes
        self._queue: deque[tuple[int, Any]] = deque()  # numbered events, or errors in their place
        self._expected = 0  # the number after that of the last event that was given
        self._changed = asyncio.Event()
        self._turn_ends = self._read_at = 0.0
        self._waiting = 0  # tasks that have taken all events
        self._failure: Exception | None = None  # what ended the reconnecting
        self._closed = False

    def __repr__(self) -> str:
        return f"<Subscription to {self._dialer}{', closed' if self._closed else ''}>"

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if monotonic() > self._turn_ends:
            await self._catch_up()
        while not self._queue:
            await self._wait_for_events()
        number, event = self._queue.popleft()
        if type(event) is not list or len(event) != 2:
            raise event if isinstance(event, Exception) else _malformed()
        topic, data = event
        if type(topic) is not str or type(data) is not bytes:
            raise _malformed()
        value = service.decode(data, "an event's value")
        missed, self._expected = number - self._expected, number + 1
        return Event(topic, value, missed if missed <= wire.NUMBER_BITS else None)

    async def close(self) -> None:
        """Unsubscribe, discard the unread events, and end the iteration."""
        self._queue, self._failure = deque(maxlen=0), None
        if not self._closed:
            self._closed = True
            self._changed.set()
            self._reader.cancel()
        await asyncio.wait([self._reader])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _wait_for_events(self) -> None:
        if self._closed:
            raise self._failure.with_traceback(None) if self._failure else StopAsyncIteration
        self._changed.clear()
        self._waiting += 1
        try:
            await self._changed.wait()
        finally:
            self._waiting -= 1
        self._turn_ends = monotonic() + _TURN

    async def _catch_up(self) -> None:
        """Let in what came while the program kept the loop, for no longer than it did that."""
        now = monotonic()
        deadline = now + (now - max(self._turn_ends, self._read_at))
        while True:
            for _ in range(_TURNS_TO_CATCH_UP):
                await asyncio.sleep(0)
            began, now = now, monotonic()
            if self._read_at < began or now > deadline:
                break
        self._turn_ends = now + _TURN

    async def _start(self) -> None:
        self._reader = service.spawn(self._follow(await self._dialer.dial(self._greet)))
        try:
            await asyncio.sleep(0)  # A task that is cancelled before it begins cleans up nothing.
        except asyncio.CancelledError:
            await self.close()
            raise

    async def _greet(self, endpoint: aioucx.Endpoint) -> aioucx.Endpoint:
        request = self._prefixes, self._dialer.config.max_message_size
        backlog = await service.greet(endpoint, wire.SUBSCRIBE, request, wire.SUBSCRIBED, wire.NAME)
        self._queue = deque(self._queue, backlog)
        return endpoint

    async def _follow(self, endpoint: aioucx.Endpoint) -> None:
        base = 0
        try:
            while True:
                try:
                    await self._read(endpoint, base)
                except ConnectionError:
                    pass  # the worker logs a loss
                except service.ProtocolError as error:
                    _log.warning("left the publisher at %s: %s", self._dialer, error)
                finally:
                    await service.part(endpoint)
                endpoint = await self._reconnect()
                base += _RECONNECTED
        except Exception as error:
            self._failure = error
        except asyncio.CancelledError:
            if not self._closed:
                self._failure = aioucx.PeerLostError("the subscription's task was cancelled")
            raise
        finally:  # so that whatever ends this task, no iteration waits for ever
            self._closed = True
            self._changed.set()

    async def _read(self, endpoint: aioucx.Endpoint, base: int) -> None:
        while True:
            try:
                message = await endpoint.recv()
                tag = message.tag
                events = service.decode(message.data, "a message of events")
            except aioucx.TruncatedError as error:
                tag, events = error.tag, [error]
            except aioucx.DecodeError as error:
                raise service.ProtocolError(str(error)) from None
            if tag & wire.KIND_BITS != wire.EVENTS or type(events) is not list:
                raise service.unexpected(tag, "events")
            self._queue.extend(enumerate(events, base + (tag & wire.NUMBER_BITS)))
            self._read_at = monotonic()
            self._changed.set()
            if self._waiting:  # The program may take these before more push them out.
                await asyncio.sleep(0)

    async def _reconnect(self) -> aioucx.Endpoint:
        pause, warned = service.RETRY_PAUSE, False
        while True:
            await asyncio.sleep(pause)
            try:
                return await self._dialer.dial(self._greet)
            except OSError as error:
                if not warned:
                    _log.warning("still trying to subscribe again: %s", error)
                pause, warned = min(2 * pause, _LONGEST_PAUSE), True


def _malformed() -> aioucx.DecodeError:
    return aioucx.DecodeError("an event is not a topic and a value")
