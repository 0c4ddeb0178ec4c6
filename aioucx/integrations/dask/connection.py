"""An endpoint made to behave as Dask expects of a socket.

Dask counts on a write that never waits for the peer to read, on a close that never waits long for
a blocked peer, and on an abort that still delivers the reply written just before it.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import aioucx
from aioucx.integrations.dask.addresses import format_address
from aioucx.integrations.dask.frames import (
    Frame,
    Packed,
    recv_frames,
    send_when_read,
    start_sending,
)
from aioucx.integrations.dask.log import log
from aioucx.integrations.dask.workers import SharedWorker

CLOSE_WAIT = 1.0  # seconds that `close` waits for acknowledgement, which then goes on without it
ABORT_GRACE = 2.0  # seconds that `abort` leaves for sends that wait for the peer
IN_PLACE_SIZE = 8 * 1024 * 1024  # bytes; below this, a copy costs less than asking for the reader
READER_WAIT = 0.1  # seconds that such a message waits for its reader, before it is copied

Entry = Packed | asyncio.Future[Any]  # a message that waits, or the sending of one


class Connection:
    """Owns an endpoint, and the task that sends what is written to it and then closes it.

    Attributes:
        exhausted: Whether it has ended and left nothing to read. Any thread may look.
    """

    def __init__(self, shared: SharedWorker, endpoint: aioucx.Endpoint) -> None:
        self.exhausted = False
        self._endpoint = endpoint
        self._outbox: asyncio.Queue[Entry | None] = asyncio.Queue()  # None ends it
        self._queued = 0  # messages in the outbox, or on their way out of it
        self._all_sent = asyncio.Event()
        self._flushed = False
        self._loss: ConnectionError | None = None
        self._task = shared.spawn(self._deliver(self._run()))
        shared.spawn(self._watch())

    async def read(self) -> list[Frame]:
        frames = await recv_frames(self._endpoint)
        self._note_exhaustion()
        return frames

    async def write(self, message: Packed) -> None:
        """As with a socket, it is under way on return, unless it must wait for an earlier one.

        However this ends, the writer may then change its arrays.
        """
        if self._queued:
            message.copy_frames()
            self._enqueue(message)
        elif message.borrowed_size >= IN_PLACE_SIZE:
            await self._write_in_place(message)
        elif (sending := start_sending(self._endpoint, message)) is not None:
            self._enqueue(sending)
            await asyncio.sleep(0)  # in which its tasks begin, before the caller may block the loop

    async def close(self) -> None:
        """Send what was written, then close. A loss is logged. Cancelling this aborts."""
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
            self._report_undelivered()

    def abort(self) -> None:
        """Close in the background, but give up if a send outlasts the grace period."""
        self._outbox.put_nowait(None)
        timer = self._task.get_loop().call_later(ABORT_GRACE, self._give_up_sending)
        self._task.add_done_callback(lambda _: timer.cancel())

    async def _write_in_place(self, message: Packed) -> None:
        """A peer that is reading gets the frames from the writer's memory, and any other a copy."""
        reading = asyncio.get_running_loop().create_future()
        sending = asyncio.create_task(send_when_read(self._endpoint, message, reading))
        self._enqueue(sending)
        try:
            await asyncio.wait([reading], timeout=READER_WAIT)
            if reading.done():
                await asyncio.wait([sending])
        finally:
            if not reading.done():
                message.copy_frames()
            elif not sending.done():  # cancelled in mid-transfer, and half a message is of no use
                self._endpoint.abort()

    def _give_up_sending(self) -> None:
        if not self._all_sent.is_set():
            self._endpoint.abort()

    def _enqueue(self, entry: Entry) -> None:
        self._queued += 1
        self._outbox.put_nowait(entry)

    def _report_undelivered(self) -> None:
        # Logged and not raised, as Dask's own shutdown counts on a close that does not raise.
        peer = format_address(*self._endpoint.peer_address)
        if self._loss is not None:
            log.warning("Messages to %s may be lost: %s", peer, self._loss)
        elif not self._flushed:
            log.warning(
                "Messages to %s may be lost: the comm closed before the peer acknowledged them, "
                "and they are sent again only until this event loop is closed",
                peer,
            )

    async def _run(self) -> None:
        async with self._endpoint:
            try:
                while await self._send_next():
                    pass
            finally:
                self._all_sent.set()
            # This tells unacknowledged messages from a close that alone is unacknowledged.
            if not self._endpoint.closed:
                await self._deliver(self._endpoint.flush())
            self._flushed = True

    async def _send_next(self) -> bool:
        # A method of its own, so that the frames are let go while the outbox is empty.
        if (entry := await self._outbox.get()) is None:
            return False
        sending = start_sending(self._endpoint, entry) if isinstance(entry, Packed) else entry
        if sending is not None:
            await self._deliver(sending)
        self._queued -= 1
        return True

    async def _deliver(self, step: Awaitable[object]) -> None:
        """Keep a failure for `close` to report. A read meets it too, after what has arrived."""
        try:
            await step
        except aioucx.EndpointClosedError:
            pass  # the peer wants no more
        except ConnectionError as error:
            self._loss = error.with_traceback(None)  # which would hold the frames
        finally:
            del step  # a future's error refers to this call, and the cycle would hold them too

    async def _watch(self) -> None:
        await self._endpoint.wait_closed()
        self._note_exhaustion()

    def _note_exhaustion(self) -> None:
        self.exhausted = self._endpoint.closed and self._endpoint.probe() is None

    async def _discard_input(self) -> None:
        """Without this, two ends that close with large frames unread would wait for each other."""
        with suppress(ConnectionError):
            while True:
                with suppress(aioucx.TruncatedError):
                    await self._endpoint.recv(max_size=0)
