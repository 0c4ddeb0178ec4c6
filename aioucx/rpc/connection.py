"""One connection of a client: how many calls it may carry, and how it ends."""

import asyncio
import contextlib
import itertools
from collections import OrderedDict
from time import monotonic

import aioucx
from aioucx import service
from aioucx.rpc import wire

# A call that is sent to a server that has died must fail, as nobody knows whether it ran. So after
# a silence a greeting goes first. These make the silence long beside what the greeting costs.
_LEAST_SILENCE = 0.1  # seconds
_SILENT_ROUND_TRIPS = 20


class Connection:
    """The calls on one endpoint. Each holds a slot of its kind until the server has ended it.

    Attributes:
        numbers: One for each call.
        round_trip: The seconds that the greeting took.
        retired: Whether new calls must find another connection.
        task: Ends once the endpoint is closed.
    """

    def __init__(self, endpoint: aioucx.Endpoint, max_calls: int, round_trip: float) -> None:
        self.endpoint = endpoint
        self.numbers = itertools.count(1)
        self.round_trip = round_trip
        self.retired = False
        self._max_calls = max_calls
        self._taken = {wire.CALL: 0, wire.OPEN: 0}
        # Not semaphores, whose line takes time in its length to leave.
        self._lines = {kind: OrderedDict[asyncio.Future[bool], None]() for kind in self._taken}
        self._silence = max(_LEAST_SILENCE, _SILENT_ROUND_TRIPS * round_trip)
        self._heard_at = monotonic()
        self._cancellations: set[asyncio.Task[None]] = set()
        self._idle = asyncio.Event()
        self._closed = False
        self.task = service.spawn(self._close_when_retired())

    @classmethod
    async def greet(cls, endpoint: aioucx.Endpoint) -> "Connection":
        began = monotonic()
        answer = await service.greet(endpoint, wire.HELLO, None, wire.WELCOME, wire.NAME)
        return cls(endpoint, answer, monotonic() - began)

    @property
    def is_fresh(self) -> bool:
        """Whether it takes calls, and the server was there just now."""
        return not (
            self.retired or self.endpoint.closed or monotonic() > self._heard_at + self._silence
        )

    async def refresh(self) -> bool:
        """Ask whether the server is still there, and takes calls."""
        with contextlib.suppress(ConnectionError):
            if not self.retired:
                await self.endpoint.send(b"", wire.HELLO)
                await self.endpoint.recv(wire.WELCOME, max_size=service.MAX_ANSWER)
                self._heard_at = monotonic()
                return not self.retired
        return False

    def try_take_slot(self, kind: int) -> bool:
        if self._taken[kind] == self._max_calls:
            return False
        self._taken[kind] += 1
        return True

    async def take_slot(self, kind: int) -> bool:
        """Wait in line for a slot. There is none if the connection retires meanwhile."""
        if self.retired or self.try_take_slot(kind):
            return not self.retired
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._lines[kind][turn] = None
        usable = False
        try:
            usable = await turn and not self.retired
            if usable and self.endpoint.closed:
                usable = False
                self._retire()
            return usable
        finally:
            self._lines[kind].pop(turn, None)
            if not usable and turn.done() and not turn.cancelled() and turn.result():
                self.release_slot(kind)

    def release_slot(self, kind: int) -> None:
        self._heard_at = monotonic()
        line = self._lines[kind]
        while line:
            turn, _ = line.popitem(last=False)
            if not turn.done():
                turn.set_result(True)
                return
        self._taken[kind] -= 1
        if self.retired and not any(self._taken.values()):
            self._idle.set()

    def abandon(self, kind: int, number: int) -> None:
        """Cancel a call whose last reply has not been received, and release its slot after."""
        if self.endpoint.closed:
            self.release_slot(kind)
            return
        task = service.spawn(self._cancel(number))
        self._cancellations.add(task)
        task.add_done_callback(self._cancellations.discard)
        task.add_done_callback(lambda _: self.release_slot(kind))

    def explain(self, error: ConnectionError) -> ConnectionError:
        """What a call raises for an error of the connection."""
        if self._closed:
            return aioucx.EndpointClosedError("the client was closed during the call")
        kind = type(error) if isinstance(error, aioucx.PeerLostError) else aioucx.PeerLostError
        return kind(f"the call may or may not have run: {error}")

    async def close(self) -> None:
        """Fail the calls in flight, and disconnect."""
        self._closed = True
        self._retire()
        await service.part(self.endpoint)
        await asyncio.wait([self.task])

    async def _cancel(self, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            await self.endpoint.send(b"", wire.CANCEL | number)
            while True:  # Only the last reply fits, and the bytes of a large one never travel.
                with contextlib.suppress(aioucx.TruncatedError):
                    await self.endpoint.recv(wire.REPLY | number, max_size=0)
                    return

    async def _close_when_retired(self) -> None:
        try:
            with contextlib.suppress(aioucx.Error):
                await self.endpoint.recv(wire.GOODBYE)
            self._retire()
            await self._idle.wait()
        finally:
            self._retire()
            await service.part(self.endpoint)

    def _retire(self) -> None:
        self.retired = True
        for line in self._lines.values():
            while line:
                turn, _ = line.popitem(last=False)
                if not turn.done():
                    turn.set_result(False)
        if not any(self._taken.values()):
            self._idle.set()
