"""The conversation between a client and a server.

For each size the client sends a plan, and the server answers with a key or a refusal. Then come
runs: the client sends a number of iterations, and the server answers once when it is about to
start and once, with the number of wrong messages, when it has received everything.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from aioucx import Endpoint, EndpointClosedError
from aioucx.cli.errors import CommandError
from aioucx.cli.perftest.meter import Meter, Row
from aioucx.cli.perftest.operations import Messages, Payloads, RemoteMemory, Step
from aioucx.cli.perftest.plan import Pattern, Plan

CONTROL_TAG = 1
_VERSION = 1
_MAX_CONTROL_BYTES = 4096
_PROGRESS_SECONDS = 1.0
_PILOT_SECONDS = 0.1
_SLOWEST_ALLOCATION = 20e6  # bytes a second at which a server makes its buffers


class Client:
    """Runs one plan against a server."""

    def __init__(self, endpoint: Endpoint, plan: Plan, payloads: Payloads, key: bytes) -> None:
        self._endpoint = endpoint
        self._plan = plan
        self._payloads = payloads
        self._replies: list[Step] = []
        if plan.test.pattern is Pattern.ONE_SIDED:
            self._steps = RemoteMemory(endpoint, plan, payloads, key).steps()
        else:
            messages = Messages(endpoint, plan, payloads)
            self._steps = messages.senders()
            if plan.test.pattern is Pattern.PING_PONG:
                self._replies = messages.receivers()

    @classmethod
    async def agree(cls, endpoint: Endpoint, plan: Plan) -> "Client":
        """Have the server get ready for the plan."""
        await endpoint.send_obj(
            {"version": _VERSION, "plan": dataclasses.asdict(plan)}, CONTROL_TAG
        )
        timeout = endpoint.worker.config.connect_timeout + plan.size / _SLOWEST_ALLOCATION
        try:
            async with asyncio.timeout(timeout):
                answer = await _receive_control(endpoint)
        except TimeoutError:
            answer = None
        match answer:
            case {"key": bytes(key)}:
                return cls(endpoint, plan, Payloads(plan.size), key)
            case {"refused": str(reason)}:
                raise CommandError(f"the server refused: {reason}")
        raise CommandError("the peer does not answer as an aioucx perftest server")

    async def iterations_for(self, seconds: float) -> int:
        """Find by short runs how many iterations take that long."""
        iterations = 1
        while True:
            started = time.perf_counter()
            await self.run(iterations)
            if (elapsed := time.perf_counter() - started) >= min(seconds, _PILOT_SECONDS):
                return max(1, round(iterations * seconds / elapsed))
            iterations *= 2

    async def run(self, iterations: int, progress: Callable[[Row], None] | None = None) -> Row:
        """Time some iterations. One-way messages count only once the server has received them."""
        await self._endpoint.send_obj(iterations, CONTROL_TAG)
        await _receive_control(self._endpoint)
        meter = Meter(self._plan, time.perf_counter())
        ticker = asyncio.create_task(_tick(meter, progress))
        try:
            await _run_lanes(self._endpoint, self._steps, self._replies, iterations, meter.stamps)
            ended = time.perf_counter()
            wrong_there = await _receive_control(self._endpoint)
        finally:
            ticker.cancel()
        if self._plan.test.pattern is Pattern.ONE_WAY:
            ended = time.perf_counter()
        if wrong_there or self._payloads.wrong:
            raise CommandError(
                f"validation failed: {self._payloads.wrong} wrong at the client, "
                f"{wrong_there} at the server"
            )
        return meter.final_row(ended)


async def serve(endpoint: Endpoint) -> None:
    """Run a client's plans until it closes."""
    with contextlib.suppress(EndpointClosedError):
        request = await _receive_control(endpoint)
        while True:
            try:
                plan = _read_plan(request)
                plan.check_memory(endpoint.worker.config.max_message_size)
            except CommandError as error:
                await endpoint.send_obj({"refused": str(error)}, CONTROL_TAG)
                await endpoint.flush()
                raise
            request = await _serve_plan(endpoint, plan)


def _read_plan(request: object) -> Plan:
    match request:
        case {"version": version, "plan": dict(plan)} if version == _VERSION:
            with contextlib.suppress(TypeError):
                return Plan(**plan)
    raise CommandError(f"the request is not from version {_VERSION} of aioucx perftest")


async def _serve_plan(endpoint: Endpoint, plan: Plan) -> object:
    """Serve runs until a request of another kind comes, and give that back."""
    payloads = Payloads(plan.size)
    key = b""
    steps: list[Step] = []
    replies: list[Step] = []
    with contextlib.ExitStack() as cleanup:
        if plan.test.pattern is Pattern.ONE_SIDED:
            region = endpoint.worker.map_memory(RemoteMemory.target(plan, payloads))
            key = cleanup.enter_context(region).key
        else:
            messages = Messages(endpoint, plan, payloads)
            steps = messages.receivers()
            if plan.test.pattern is Pattern.PING_PONG:
                replies = messages.senders()
        await endpoint.send_obj({"key": key}, CONTROL_TAG)
        while isinstance(request := await _receive_control(endpoint), int):
            await endpoint.send_obj(None, CONTROL_TAG)
            if steps:
                await _run_lanes(endpoint, steps, replies, request, None)
            await endpoint.send_obj(payloads.wrong, CONTROL_TAG)
    return request


def _receive_control(endpoint: Endpoint) -> Awaitable[Any]:
    return endpoint.recv_obj(CONTROL_TAG, max_size=_MAX_CONTROL_BYTES)


async def _tick(meter: Meter, progress: Callable[[Row], None] | None) -> None:
    while True:
        await asyncio.sleep(_PROGRESS_SECONDS)
        if meter.stamps:
            row = meter.progress_row()
            if progress:
                progress(row)


async def _run_lanes(
    endpoint: Endpoint,
    steps: Sequence[Step],
    replies: Sequence[Step],
    iterations: int,
    stamps: list[float] | None,
) -> None:
    """Share the iterations among the lanes. In a ping-pong, a reply follows each step."""
    remaining = iter(range(iterations))
    reply = replies[0] if replies else None
    now = time.perf_counter

    async def lane(step: Step) -> None:
        for _ in remaining:
            await step()
            if reply:
                await reply()
            if stamps is not None:
                stamps.append(now())

    await _unless_closed(endpoint, [lane(step) for step in steps])


async def _unless_closed(endpoint: Endpoint, lanes: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Run them all. One that waits for a handler or probes would not see the peer go."""
    tasks = [asyncio.create_task(lane) for lane in lanes]
    finished: asyncio.Future[Any] = asyncio.gather(*tasks)
    closed = asyncio.create_task(endpoint.wait_closed())
    try:
        await asyncio.wait([finished, closed], return_when=asyncio.FIRST_COMPLETED)
        if not finished.done():
            raise closed.result()
        finished.result()
    finally:
        for task in (*tasks, closed):
            task.cancel()
        await asyncio.gather(finished, *tasks, return_exceptions=True)
