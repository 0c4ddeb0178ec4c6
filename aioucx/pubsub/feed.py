"""The events on their way to one subscriber, numbered so that it can count those lost."""

import asyncio
import contextlib

import aioucx
from aioucx.pubsub import wire
from aioucx.pubsub.backlog import Backlog
from aioucx.pubsub.monitoring import SubscriberStats
from aioucx.services.messages import NUMBER_BITS, encode, peer_name, send_quietly
from aioucx.services.tasks import Tasks


class Feed:
    """A backlog, which `run` sends in batches.

    Attributes:
        taken: The number after the last event that the subscriber's program has taken.
    """

    def __init__(self, endpoint: aioucx.Endpoint, backlog: Backlog, max_size: int) -> None:
        self._budget = endpoint.worker.config.recv_budget
        self.prefixes: tuple[str, ...] = ()
        self.backlog = backlog
        self.taken = 0
        self._endpoint = endpoint
        self._batch_size = min(wire.BATCH_SIZE, max_size)  # an event's cost covers its framing
        self._loop = asyncio.get_running_loop()
        self._unconfirmed = 0  # events sent since the subscriber last showed that it keeps up
        self._confirmed_at = self._loop.time()
        self._sends = Tasks()  # that `send_now` began
        self._sending = 0  # their bytes
        self._finishing = False
        self._changed = asyncio.Event()

    def stats(self) -> SubscriberStats:
        backlog = self.backlog
        return SubscriberStats(
            peer=peer_name(self._endpoint),
            prefixes=self.prefixes,
            lag=max(backlog.next_number - self.taken, 0),
            queued=len(backlog),
            queued_bytes=backlog.size + backlog.spared_size,
            dropped=backlog.lost,
        )

    def send_now(self) -> None:
        """Give the transport what it may have, without waiting for an iteration of the loop."""
        with contextlib.suppress(ConnectionError):  # which ends `run` too
            while self.backlog and self._sending < self._budget and self._may_send_unflushed():
                data, tag = self._take_message()
                if not self._endpoint.try_send(data, tag):
                    self._sends.start_now(self._send(data, tag))

    def wake(self) -> None:
        self._changed.set()

    def finish(self) -> None:
        """Let `run` return once the backlog is sent."""
        self._finishing = True
        self.wake()

    async def run(self) -> None:
        try:
            while self.backlog or self._sends or not self._finishing:
                if self._sends:
                    await self._sends.join()
                elif not self.backlog:
                    self._changed.clear()
                    await self._changed.wait()
                elif self._unconfirmed < self.backlog.max_count:
                    await self._endpoint.send(*self._take_message())
                else:
                    # The transport would take far more, and keep the oldest, not the newest.
                    await self._endpoint.flush()
                    self._confirm()
        finally:
            self._sends.cancel()

    def _may_send_unflushed(self) -> bool:
        """A flush needs the loop. Without it, any word from the subscriber has to do."""
        if self._unconfirmed >= self.backlog.max_count:
            if self._endpoint.inspect().last_heard >= self._loop.time() - self._confirmed_at:
                return False
            self._confirm()
        return True

    def _confirm(self) -> None:
        self._unconfirmed, self._confirmed_at = 0, self._loop.time()

    async def _send(self, data: wire.Packed, tag: int) -> None:
        self._sending += len(data)
        try:
            await send_quietly(self._endpoint, data, tag)
        finally:
            self._sending -= len(data)

    def _take_message(self) -> tuple[wire.Packed, int]:
        """The oldest event with as many as can follow it in one message, and that one's tag."""
        most = self.backlog.max_count - self._unconfirmed
        first, batch, extra = self.backlog.pop_batch(most, self._batch_size)
        tag = wire.EVENT | first & NUMBER_BITS
        if extra:
            tag |= wire.EXTRA_BIT
        else:
            self._unconfirmed += len(batch)
        return (batch[0], tag) if len(batch) == 1 else (encode(batch), tag | wire.BATCH_BIT)
