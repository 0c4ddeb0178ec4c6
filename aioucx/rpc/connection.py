"""One connection of a client: the calls that it carries, whether its server answers, its end."""

import asyncio
import contextlib
import math
from collections.abc import Callable

import aioucx
from aioucx.rpc import wire
from aioucx.services import dialing
from aioucx.services.messages import MAX_ANSWER, send_quietly
from aioucx.services.tasks import Tasks, spawn

# A call that is sent to a server that has died must fail, as nobody knows whether it ran. So after
# a silence a greeting goes first. These make the silence long beside what the greeting costs.
_LEAST_SILENCE = 0.1  # seconds
_SILENT_ROUND_TRIPS = 20


class Connection:
    """The calls on one endpoint. Each holds a slot of its kind until the server has ended it.

    Attributes:
        next_number: The lowest that no call or upload has had.
        free: The slots for calls, and for streams.
        load: The slots that are taken.
        round_trip: That of the path, before any data queued on it.
        fresh_until: Until then, the server's last answer vouches for it.
        silence: The seconds for which an answer does that.
        retired: Whether new calls must find another connection.
        task: Ends once the endpoint is closed.
    """

    def __init__(
        self, endpoint: aioucx.Endpoint, max_calls: int, on_change: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.endpoint = endpoint
        self.next_number = 1
        self.free = {wire.CALL: max_calls, wire.OPEN: max_calls}
        self.load = 0
        self.round_trip = endpoint.stats().rtt
        self.silence = max(_LEAST_SILENCE, _SILENT_ROUND_TRIPS * self.round_trip)
        self.fresh_until = self._loop.time() + self.silence
        self.retired = False
        self._on_change = on_change
        self._chores = Tasks()
        self._changed = asyncio.Event()
        self._closed = False
        self.task = spawn(self._close_when_retired())

    @property
    def takes_calls(self) -> bool:
        return not (self.retired or self.endpoint.closed)

    def note_answer(self) -> None:
        if not self.retired:
            self.fresh_until = self._loop.time() + self.silence

    async def ping(self) -> None:
        """Return when the server has answered, or the connection has ended."""
        with contextlib.suppress(ConnectionError):
            await self.endpoint.send(b"", wire.HELLO)
            await self.endpoint.recv(wire.WELCOME, max_size=MAX_ANSWER)
            self.note_answer()

    def release_slot(self, kind: int) -> None:
        self.free[kind] += 1
        self.load -= 1
        if self.retired:
            self._changed.set()
        self._on_change()

    def abandon(self, kind: int, number: int) -> None:
        """Cancel a call whose last reply has not been received, and release its slot after."""
        if self.endpoint.closed:
            self.release_slot(kind)
        else:
            task = self._chores.start(self._cancel(number))
            task.add_done_callback(lambda _: self.release_slot(kind))

    def post(self, data: bytes, tag: int) -> None:
        """Send a small message, now if that can be. The call's own receive reports any loss."""
        with contextlib.suppress(ConnectionError):
            if not self.endpoint.try_send(data, tag):
                self._chores.start(send_quietly(self.endpoint, data, tag))

    def explain(self, error: ConnectionError) -> ConnectionError:
        """What a call raises for an error of the connection."""
        if self._closed:
            return aioucx.EndpointClosedError("the client was closed during the call")
        kind = type(error) if isinstance(error, aioucx.PeerLostError) else aioucx.PeerLostError
        return kind(f"the call may or may not have run: {error}")

    def retire(self) -> None:
        """Take no more calls, and close after the last."""
        self.retired, self.fresh_until = True, -math.inf
        self._changed.set()
        self._on_change()

    def close(self) -> None:
        """Fail the calls in flight, and begin to disconnect."""
        self._closed = True
        self.retire()

    async def _cancel(self, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            await self.endpoint.send(b"", wire.CANCEL | number)
            while True:  # Only the last reply fits, and the bytes of a large one never travel.
                with contextlib.suppress(aioucx.TruncatedError):
                    await self.endpoint.recv(wire.REPLY | number, max_size=0)
                    return

    async def _close_when_retired(self) -> None:
        listening = self._chores.start(self._retire_at_goodbye())
        try:
            while not (self._closed or (self.retired and not self.load)):
                self._changed.clear()
                await self._changed.wait()
        finally:
            self.retire()
            await dialing.leave(self.endpoint)
            listening.cancel()
            await self._chores.join()

    async def _retire_at_goodbye(self) -> None:
        with contextlib.suppress(aioucx.Error):
            await self.endpoint.recv(wire.GOODBYE)
        self.retire()
