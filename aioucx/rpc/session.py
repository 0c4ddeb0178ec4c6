"""One client at the server: reads its messages, and hands each to its call."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import aioucx
from aioucx.rpc import wire
from aioucx.rpc.admission import Account, Budget, Gate
from aioucx.rpc.calls import Middleware
from aioucx.rpc.interfaces import Methods
from aioucx.rpc.invocation import Invocation
from aioucx.rpc.monitoring import Monitor
from aioucx.rpc.windows import Part
from aioucx.services.messages import KIND_BITS, NUMBER_BITS, ProtocolError, send_quietly, unexpected
from aioucx.services.tasks import ITERATIONS_TO_READ, Tasks

_ITERATIONS_TO_START = ITERATIONS_TO_READ + 3  # for a call that has to pass the gate


@dataclass(frozen=True, slots=True)
class Shared:
    """What a server's sessions share."""

    methods: Methods
    middleware: tuple[Middleware, ...]
    errors: tuple[type[Exception], ...]
    max_calls: int
    max_message_size: int
    budget: Budget
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    gate: Gate = field(default_factory=Gate)
    monitor: Monitor = field(default_factory=Monitor)
    chores: Tasks = field(default_factory=Tasks)


class Session:
    """One client's calls.

    Attributes:
        round_trip: That of the path, before any data queued on it.
        invocations: By number, but for the cancelled.
        sinks: What takes the parts with each number. Other parts are declined.
    """

    def __init__(self, endpoint: aioucx.Endpoint, shared: Shared) -> None:
        self.endpoint = endpoint
        self.shared = shared
        self.round_trip = endpoint.stats().rtt
        self.account = Account(shared.budget)
        self.invocations: dict[int, Invocation] = {}
        self.sinks: dict[int, Callable[[int, Part], None]] = {}
        self._notices = Tasks()

    async def read(self) -> None:
        endpoint, invocations, gate = self.endpoint, self.invocations, self.shared.gate
        max_calls = self.shared.max_calls
        # The client keeps to the bound. Beside its calls and its streams, as many of each may
        # have yet to hear that their last reply has arrived.
        most_tasks = 4 * max_calls + 2
        max_size = None  # the quickest receive, until a BODY may come that nothing wants
        await endpoint.send_obj(max_calls, wire.WELCOME)
        while True:
            data: bytearray | Exception
            try:
                message = await endpoint.recv(max_size=max_size)
                tag, data = message.tag, message.data
            except aioucx.TruncatedError as error:
                tag, data = error.tag, error
            gate.messages_read += 1
            kind, number = tag & KIND_BITS, tag & NUMBER_BITS
            if len(invocations) + len(self._notices) > most_tasks:
                raise ProtocolError(f"it has more than max_calls={max_calls} calls")
            if kind in wire.CALLS:
                if number in invocations or number in self.sinks:
                    raise ProtocolError("a call has the number of another")
                invocations[number] = Invocation(self, kind, number, data)
                if len(invocations) == 1:  # A lone call should not wait while our receive polls.
                    for _ in range(_ITERATIONS_TO_START):
                        if endpoint.probe() is not None:
                            break
                        await asyncio.sleep(0)
                        if not gate.line:
                            break
            elif kind == wire.LARGE_PART:
                max_size = min(wire.LARGEST_MESSAGE, self.shared.max_message_size)
                await self._fetch_part(number, *wire.unpack(wire.SIZE, data))
            else:
                self._handle(kind, number, data)

    def say_goodbye(self) -> None:
        self._tell(wire.GOODBYE)

    async def cancel_all(self) -> None:
        for invocation in self.invocations.values():
            invocation.cancel()
            self._notices.add(invocation.task)
        self.invocations.clear()
        await self._notices.join()

    def _handle(self, kind: int, number: int, data: bytearray | Exception) -> None:
        if kind == wire.PART:
            if sink := self.sinks.get(number):
                sink(len(data) if isinstance(data, bytearray) else 0, data)
        elif kind == wire.MORE:
            if (invocation := self.invocations.get(number)) and invocation.window:
                invocation.window.grow(*wire.unpack(wire.GRANT, data))
        elif kind == wire.CANCEL:
            if invocation := self.invocations.pop(number, None):
                invocation.cancel()
            self._tell(wire.REPLY | number, after=invocation.task if invocation else None)
        elif kind == wire.HELLO:
            self._tell(wire.WELCOME)
        elif kind != wire.BODY:  # of a call that was cancelled, or had no room
            raise unexpected(kind | number, wire.NAME)

    async def _fetch_part(self, number: int, size: int) -> None:
        async def receive() -> bytearray | Exception:
            try:
                return (await self.endpoint.recv(wire.BODY | number, max_size=size)).data
            except aioucx.Error as error:
                return error

        if sink := self.sinks.get(number):
            size = min(size, self.shared.max_message_size)
            sink(size, self.shared.chores.start(receive()))
            await asyncio.sleep(0)  # That receive must be earlier than our next.

    def _tell(self, tag: int, after: asyncio.Task[None] | None = None) -> None:
        async def send() -> None:
            if after is not None:
                await asyncio.wait([after])
            await send_quietly(self.endpoint, b"", tag)

        self._notices.start(send())
