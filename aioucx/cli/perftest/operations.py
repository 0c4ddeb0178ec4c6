"""What one iteration of each test does, with and without validation.

A step is one awaited call. Each outstanding operation is a lane: a task that repeats its own
step. Unless it validates, a step is the library's own method, so that nothing else is timed.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from functools import partial

from aioucx import ActiveMessage, Endpoint
from aioucx.cli.perftest.plan import ATOMICS, Plan

Step = Callable[[], Awaitable[object]]

_DATA_TAG = 0
_AM_ID = 0
_SHIFTS = 251
_NOISE = random.Random(0).randbytes(65521)  # a prime length, so a misplaced datagram shows


class Payloads:
    """The bytes of each numbered message, and how many arrived different.

    Message `n` is a window on one array, shifted by `n`, so it differs from its neighbours and
    costs nothing to make.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.array = bytearray(_NOISE) * ((size + _SHIFTS) // len(_NOISE) + 1)
        self.wrong = 0

    def nth(self, number: int) -> memoryview:
        """The right bytes of a message."""
        return memoryview(self.array)[number % _SHIFTS :][: self.size]

    def check(self, number: int, data: bytearray) -> None:
        """Count the message if it is wrong."""
        self.wrong += data != self.nth(number)


class Messages:
    """The steps of the tag, stream and active-message tests, on either side."""

    def __init__(self, endpoint: Endpoint, plan: Plan, payloads: Payloads) -> None:
        self._endpoint = endpoint
        self._plan = plan
        self._payloads = payloads
        self._buffer = bytearray(plan.size)
        self._sent = itertools.count()
        self._received = itertools.count()
        self._handled = asyncio.Semaphore(0)
        if plan.test.operation == "am":
            endpoint.worker.set_am_handler(_AM_ID, self._handle)

    def senders(self) -> list[Step]:
        """A sending step for each lane."""
        sends: dict[str, Callable[[memoryview], Awaitable[None]]] = {
            "tag": self._endpoint.send,
            "tag_sync": self._endpoint.send_sync,
            "stream": self._endpoint.stream_send,
            "am": partial(self._endpoint.send_am, _AM_ID),
        }
        send = sends[self._plan.test.operation]

        def send_next() -> Awaitable[None]:
            return send(self._payloads.nth(next(self._sent)))

        step = send_next if self._plan.validate else partial(send, self._payloads.nth(0))
        return [step] * self._plan.outstanding

    def receivers(self) -> list[Step]:
        """A receiving step for each lane. Handlers and stream reads run one at a time."""
        match self._plan.test.operation:
            case "am":
                return [self._handled.acquire]
            case "stream":
                return [self._receiver(partial(self._endpoint.stream_recv_into, exact=True))]
        lanes = range(self._plan.outstanding)
        steps = [self._receiver(self._endpoint.recv_into, _DATA_TAG) for _ in lanes]
        return [partial(self._after_probe, s) for s in steps] if self._plan.unexpected else steps

    def _receiver(self, receive: Callable[..., Awaitable[object]], *arguments: int) -> Step:
        if not self._plan.validate:
            return partial(receive, self._buffer, *arguments)
        buffer = bytearray(self._plan.size)

        async def receive_next() -> None:
            number = next(self._received)
            await receive(buffer, *arguments)
            self._payloads.check(number, buffer)

        return receive_next

    async def _after_probe(self, receive: Step) -> None:
        while self._endpoint.probe(_DATA_TAG) is None:
            await asyncio.sleep(0)
        await receive()

    async def _handle(self, message: ActiveMessage) -> None:
        await message.fetch_into(self._buffer)
        if self._plan.validate:
            self._payloads.check(next(self._received), self._buffer)
        self._handled.release()


class RemoteMemory:
    """The steps of the put, get and atomic tests. The server only maps `target()`."""

    def __init__(self, endpoint: Endpoint, plan: Plan, payloads: Payloads, key: bytes) -> None:
        self._endpoint = endpoint
        self._plan = plan
        self._payloads = payloads
        self._key = key
        self._buffer = bytearray(plan.size)

    @staticmethod
    def target(plan: Plan, payloads: Payloads) -> bytearray:
        """The server's memory. A lane that checks what it wrote needs a part of its own."""
        if plan.test.operation == "get":
            return payloads.array
        apart = plan.validate or plan.test.operation in ATOMICS
        return bytearray(plan.size * (plan.outstanding if apart else 1))

    def steps(self) -> list[Step]:
        """A step for each lane."""
        make = {"put": self._put, "get": self._get}.get(self._plan.test.operation, self._atomic)
        return [make(lane * self._plan.size) for lane in range(self._plan.outstanding)]

    def _put(self, offset: int) -> Step:
        if not self._plan.validate:
            return partial(self._endpoint.put, self._payloads.nth(0), self._key)
        numbers, buffer = itertools.count(), bytearray(self._plan.size)

        async def put_and_read_back() -> None:
            number = next(numbers)
            await self._endpoint.put(self._payloads.nth(number), self._key, offset)
            await self._endpoint.get(buffer, self._key, offset)
            self._payloads.check(number, buffer)

        return put_and_read_back

    def _get(self, _offset: int) -> Step:
        if not self._plan.validate:
            return partial(self._endpoint.get, self._buffer, self._key)
        shifts, buffer = itertools.cycle(range(_SHIFTS)), bytearray(self._plan.size)

        async def get_next() -> None:
            shift = next(shifts)
            await self._endpoint.get(buffer, self._key, shift)
            self._payloads.check(shift, buffer)

        return get_next

    def _atomic(self, offset: int) -> Step:
        """Every kind of atomic raises the lane's counter by one, so its old value is known."""
        operation, width = self._plan.test.operation, self._plan.size
        atomic = partial(self._endpoint.atomic, operation, self._key, offset, width=width)
        modulus = 256**width
        values = itertools.pairwise(number % modulus for number in itertools.count())

        async def increment() -> None:
            old, new = next(values)
            found = await atomic(
                1 if operation == "add" else new, compare=old if operation == "cswap" else None
            )
            self._payloads.wrong += found != old

        return increment
