"""The subscriber, as a program sees it."""

import asyncio
from dataclasses import dataclass
from ssl import SSLContext
from typing import Any, Self

import aioucx
from aioucx.config import checked_config
from aioucx.pubsub import wire
from aioucx.pubsub.receiver import Receiver
from aioucx.services.dialing import Dialer
from aioucx.services.messages import NUMBER_BITS, decode
from aioucx.services.tasks import catch_up, from_finaliser, warn_unclosed

_SLICE_TIME = 0.001  # seconds for which a program may take events without letting newer ones in
_REPORT_INTERVAL = 0.1  # seconds between reports of how far the program has read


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
    of the subscription. The retained events of those topics come first. Cancelling it leaves
    nothing behind. `config`, `ssl` and `server_hostname` are as for `aioucx.connect`, and
    `recv_budget` bounds the bytes of unread events.

    Raises:
        ConnectError: The publisher cannot be reached, or refused.
    """
    wire.check_prefixes(prefixes)
    dialer = Dialer(host, port, checked_config(config), ssl, server_hostname)
    receiver = Receiver(dialer, tuple(dict.fromkeys(prefixes)) or ("",))
    await receiver.start()
    return Subscription(receiver)


class Subscription:
    """An async iterator over `Event`s, which reconnects by itself until it is closed.

    Cancelling a read loses no event. An event that is larger than `max_message_size`, or cannot be
    decoded here, raises `TruncatedError` or `DecodeError` and counts as missed. You can read on
    after that. If reconnecting can never succeed, as after a `ConfigError`, you get the remaining
    events, and then every read raises that error. Leaving `async with` closes it.
    """

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._loop = receiver.loop
        self._expected = 0  # the number after that of the last event that was given
        self._slice_ends = 0.0
        self._has_narrowed = False  # so that unwanted events may be on their way
        self._report: asyncio.TimerHandle | None = None

    def __repr__(self) -> str:
        receiver = self._receiver
        return f"<Subscription to {receiver.dialer}{', closed' if receiver.end else ''}>"

    def __del__(self) -> None:
        if self._receiver.end is None:
            from_finaliser(self._loop, self._receiver.close)
            warn_unclosed(self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        receiver = self._receiver
        backlog = receiver.backlog
        if self._loop.time() > self._slice_ends:
            await self._catch_up()
        while True:
            while not (backlog.size or backlog.spared_size):
                await self._wait_for_events()
            if backlog.spared_size:
                receiver.resume()
            number, event = backlog.pop()
            if self._report is None:
                self._report_soon()
            topic, data = wire.unpack_event(event)
            if not self._has_narrowed or topic.startswith(receiver.prefixes):
                break
            self._expected += 1
        value = decode(data, "an event's value")
        missed, self._expected = number - self._expected, number + 1
        return Event(topic, value, missed if missed <= NUMBER_BITS else None)

    async def add(self, prefix: str) -> None:
        """Subscribe to another prefix. The retained events of its topics come first.

        It returns when the publisher has confirmed the change, and waits if the publisher is away.
        Cancelling it only stops the waiting.
        """
        prefixes = self._receiver.prefixes
        if prefix not in prefixes:
            wire.check_prefixes(prefixes := (*prefixes, prefix))
        await self._receiver.change(prefixes)

    async def remove(self, prefix: str) -> None:
        """Unsubscribe from a prefix, and drop the unread events that match no other.

        It waits as `add` does.

        Raises:
            ValueError: The subscription has no such prefix.
        """
        wire.check_topic(prefix, "a prefix")
        if prefix not in (prefixes := self._receiver.prefixes):
            raise ValueError(f"{prefix!r} is not among the prefixes {list(prefixes)!r:.200}")
        self._has_narrowed = True
        await self._receiver.change(tuple(each for each in prefixes if each != prefix))

    async def close(self) -> None:
        """Unsubscribe, discard the unread events, and end the iteration."""
        self._receiver.close()
        if self._report is not None:
            self._report.cancel()
        await asyncio.wait([self._receiver.task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _wait_for_events(self) -> None:
        receiver = self._receiver
        if receiver.end is not None:
            raise receiver.end.with_traceback(None)
        receiver.changed.clear()
        receiver.readers += 1
        try:
            await receiver.changed.wait()
        finally:
            receiver.readers -= 1
        self._slice_ends = self._loop.time() + _SLICE_TIME

    async def _catch_up(self) -> None:
        """Let in what came while the program kept the loop, for no longer than it did that."""
        receiver = self._receiver
        kept_for = self._loop.time() - max(self._slice_ends, receiver.read_at)
        await catch_up(lambda: receiver.messages_read, kept_for)
        self._slice_ends = self._loop.time() + _SLICE_TIME

    def _report_soon(self) -> None:
        self._report = self._loop.call_later(_REPORT_INTERVAL, self._send_report)

    def _send_report(self) -> None:
        self._report = None
        if not self._receiver.report(self._expected):
            self._report_soon()
