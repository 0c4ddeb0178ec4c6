"""A subscription's connection: reads all the time into a backlog, and reconnects by itself."""

import asyncio
import contextlib
import logging
import math

import aioucx
from aioucx.pubsub import wire
from aioucx.pubsub.backlog import Backlog
from aioucx.services import dialing
from aioucx.services.dialing import LONGEST_PAUSE, RETRY_PAUSE, SUSPECT_AFTER, Dialer
from aioucx.services.messages import (
    KIND_BITS,
    NUMBER_BITS,
    ProtocolError,
    decode,
    encode,
    send_quietly,
    unexpected,
)
from aioucx.services.tasks import Tasks, spawn

RECONNECTED = 1 << 64  # the step in the events' numbers from one connection to the next

_EVENT_BITS = KIND_BITS & ~(wire.BATCH_BIT | wire.EXTRA_BIT)
_SILENCE_CHECK = 0.5  # seconds between looks at whether the publisher has fallen silent

_log = logging.getLogger("aioucx.pubsub")


class Receiver:
    """What is behind a `Subscription`.

    Attributes:
        prefixes: What the program wants, which the publisher may have yet to learn.
        changed: Is set by a new event, a confirmed change, and the end.
        readers: How many tasks have taken all events, and wait.
        messages_read: From the publisher, since the start.
        read_at: When the last of them was read.
        end: What reads raise after the last event, once nothing more will come.
    """

    task: asyncio.Task[None]

    def __init__(self, dialer: Dialer, prefixes: tuple[str, ...]) -> None:
        self.dialer = dialer
        self.prefixes = prefixes
        self.backlog = Backlog(1, dialer.config.recv_budget, wire.retained_topic)
        self.changed = asyncio.Event()
        self.readers = self.messages_read = 0
        self.read_at = -math.inf
        self.end: Exception | None = None
        self.loop = asyncio.get_running_loop()
        self._endpoint: aioucx.Endpoint | None = None  # while it is being read
        self._successor: aioucx.Endpoint | None = None  # of a publisher that fell silent
        self._base = 0  # of the present connection's numbers
        self._changes = self._sent = self._confirmed = 0  # counts of changes to the prefixes
        self._greeted = 0  # how many of them the latest greeting had
        self._may_read = asyncio.Event()
        self._chores = Tasks()

    async def start(self) -> None:
        self.task = spawn(self._follow(await self.dialer.dial(self._greet)))
        try:
            await asyncio.sleep(0)  # A task that is cancelled before it begins cleans up nothing.
        except asyncio.CancelledError:
            self.close()
            await asyncio.wait([self.task])
            raise

    def close(self) -> None:
        if self.end is None:
            self.task.cancel()
        self.end = StopAsyncIteration()
        self.backlog.clear()
        self.changed.set()

    async def change(self, prefixes: tuple[str, ...]) -> None:
        """Return when a publisher knows of the new prefixes."""
        self.prefixes = prefixes
        self._changes = number = self._changes + 1
        self._send_change()
        self.resume()
        while self.end is None and self._confirmed < number:
            self.changed.clear()
            await self.changed.wait()
        if isinstance(self.end, StopAsyncIteration):
            raise aioucx.EndpointClosedError(f"the subscription to {self.dialer} is closed")
        if self.end is not None:
            raise self.end.with_traceback(None)

    def resume(self) -> None:
        self._may_read.set()

    def report(self, taken: int) -> bool:
        """Tell the publisher how far the program has read. Say whether that is settled."""
        if self._endpoint is not None and taken >= self._base:
            with contextlib.suppress(ConnectionError):
                return self._endpoint.try_send(b"", wire.TAKEN | taken - self._base)
        return True

    async def _greet(self, endpoint: aioucx.Endpoint) -> aioucx.Endpoint:
        self._greeted, request = self._changes, (self.prefixes, self.dialer.config.max_message_size)
        backlog = await dialing.greet(endpoint, wire.SUBSCRIBE, request, wire.SUBSCRIBED, wire.NAME)
        self.backlog.max_count = backlog
        return endpoint

    def _send_change(self) -> None:
        if self._endpoint is not None and self._sent < self._changes:
            self._sent = self._changes
            change = encode(self.prefixes)  # If it is lost, the next greeting has it.
            self._chores.start(send_quietly(self._endpoint, change, wire.CHANGE | self._changes))

    async def _follow(self, endpoint: aioucx.Endpoint) -> None:
        try:
            while True:
                await self._use(endpoint)
                endpoint, self._successor = self._successor or await self._reconnect(), None
                self._base += RECONNECTED
        except Exception as error:
            self.end = self.end or error
        finally:  # so that whatever ends this task, no read waits for ever
            self.end = self.end or aioucx.PeerLostError("the subscription's task was cancelled")
            self.changed.set()
            if self._successor is not None:
                await dialing.leave(self._successor)
            await self._chores.join()

    async def _use(self, endpoint: aioucx.Endpoint) -> None:
        self._endpoint, self._sent = endpoint, self._greeted
        self._confirm(self._greeted)
        self._send_change()
        self._chores.start(self._replace_if_silent(endpoint))
        try:
            await self._read(endpoint)
        except ConnectionError:
            pass  # the worker logs a loss
        except ProtocolError as error:
            _log.warning("left the publisher at %s: %s", self.dialer, error)
        finally:
            self._endpoint = None
            self._chores.cancel()
            await dialing.leave(endpoint)

    async def _read(self, endpoint: aioucx.Endpoint) -> None:
        while True:
            # Retained events may not be lost, so the rest of them wait at the publisher.
            while self.backlog.spares_too_much and self._confirmed == self._changes:
                self._may_read.clear()
                await self._may_read.wait()
            data: wire.Packed
            try:
                message = await endpoint.recv()
                tag, data = message.tag, message.data
            except aioucx.TruncatedError as error:
                tag, data = error.tag, wire.unreadable(error)
            self.messages_read, self.read_at = self.messages_read + 1, self.loop.time()
            number = tag & NUMBER_BITS
            if tag & KIND_BITS == wire.CHANGED:
                self._confirm(min(number, self._changes))
            elif tag & _EVENT_BITS != wire.EVENT:
                raise unexpected(tag, "events")
            elif self._base + number < self.backlog.next_number:
                raise ProtocolError("the numbers of its events went back")
            else:
                events = _unbatched(data) if tag & wire.BATCH_BIT and data else [data]
                self.backlog.extend(self._base + number, events, extra=bool(tag & wire.EXTRA_BIT))
                self.changed.set()
            if self.readers:  # The program may take these before more push them out.
                await asyncio.sleep(0)

    def _confirm(self, number: int) -> None:
        self._confirmed = max(self._confirmed, number)
        self.changed.set()

    async def _replace_if_silent(self, endpoint: aioucx.Endpoint) -> None:
        """A silent publisher may be busy, or gone for good. So it races with any successor."""
        limit = self.dialer.config.keepalive + SUSPECT_AFTER
        while True:
            await asyncio.sleep(max(limit - endpoint.inspect().last_heard, _SILENCE_CHECK))
            if endpoint.inspect().last_heard < limit:
                continue
            with contextlib.suppress(OSError, aioucx.Error):
                successor = await self.dialer.dial(self._greet)
                if endpoint.inspect().last_heard < limit:
                    await dialing.leave(successor)
                else:
                    self._successor = successor
                    endpoint.abort()
                    return

    async def _reconnect(self) -> aioucx.Endpoint:
        pause, warned = RETRY_PAUSE, False
        while True:
            await asyncio.sleep(pause)
            try:
                return await self.dialer.dial(self._greet)
            except OSError as error:
                if not warned:
                    _log.warning("still trying to subscribe again: %s", error)
                pause, warned = min(2 * pause, LONGEST_PAUSE), True


def _unbatched(data: wire.Packed) -> list[wire.Packed]:
    try:
        events = decode(data, "a message of events")
    except aioucx.DecodeError as error:
        raise ProtocolError(str(error)) from None
    if type(events) is not list:
        raise ProtocolError("a message of events is not a list")
    if {bytes}.issuperset(map(type, events)):
        return events
    return [each if type(each) is bytes else _not_bytes() for each in events]


def _not_bytes() -> wire.Unreadable:
    return wire.unreadable(aioucx.DecodeError("an event is not bytes"))
