"""An endpoint made to behave as Dask expects of a socket.

Dask counts on a write that never waits for the peer to read, on a close that never waits long for
a blocked peer, and on an abort that still delivers the reply written just before it.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import aioucx
from aioucx.integrations.dask.frames import Frame, recv_frames, send_frames
from aioucx.integrations.dask.workers import SharedWorker

CLOSE_WAIT = 1.0  # seconds that `close` waits for acknowledgement, which then goes on without it
ABORT_GRACE = 2.0  # seconds that `abort` leaves for what was written to arrive


class Connection:
    """Owns an endpoint, and the task that sends what is written to it and then closes it."""

    def __init__(self, shared: SharedWorker, endpoint: aioucx.Endpoint) -> None:
        self._endpoint = endpoint
        self._outbox: asyncio.Queue[Sequence[Frame] | None] = asyncio.Queue()  # None ends it
        self._all_sent = asyncio.Event()
        self._task = shared.spawn(self._run())

    @property
    def exhausted(self) -> bool:
        """Whether the connection has ended and left nothing to read."""
        return self._endpoint.closed and self._endpoint.probe() is None

    async def read(self) -> list[Frame]:
        return await recv_frames(self._endpoint)

    def write(self, frames: Sequence[Frame]) -> None:
        """Queue a message. Its frames are not copied, so they must stay as they are."""
        self._outbox.put_nowait(frames)

    async def close(self) -> None:
        """Send what was written, then close. Cancelling this aborts."""
        self._outbox.put_nowait(None)
        discarding = asyncio.create_task(self._discard_input())
        try:
            await self._all_sent.wait()
            await asyncio.wait([self._task], timeout=CLOSE_WAIT)
        except BaseException:
            self.abort()
            raise
        finally:
            discarding.cancel()

    def abort(self) -> None:
        """Close in the background, and give up on what takes longer than the grace period."""
        self._outbox.put_nowait(None)
        timer = self._task.get_loop().call_later(ABORT_GRACE, self._endpoint.abort)
        self._task.add_done_callback(lambda _: timer.cancel())

    async def _run(self) -> None:
        with suppress(ConnectionError):  # nobody is left to tell
            async with self._endpoint:
                try:
                    while await self._send_next():
                        pass
                finally:
                    self._all_sent.set()

    async def _send_next(self) -> bool:
        # A method of its own, so that the frames are let go while the outbox is empty.
        if (frames := await self._outbox.get()) is None:
            return False
        with suppress(ConnectionError):  # the next read reports it, after what has arrived
            await send_frames(self._endpoint, frames)
        return True

    async def _discard_input(self) -> None:
        """Without this, two ends that close with large frames unread would wait for each other."""
        with suppress(ConnectionError):
            while True:
                with suppress(aioucx.TruncatedError):
                    await self._endpoint.recv(max_size=0)
