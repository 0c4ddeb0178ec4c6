"""What is behind a client: takes each call through its middleware and its time limit."""

import asyncio
import math
from collections.abc import Coroutine
from typing import Any

from aioucx.rpc.calls import Call, Middleware, checked_metadata, served, through
from aioucx.rpc.errors import ErrorTypes
from aioucx.rpc.exchange import Listen, exchange
from aioucx.rpc.monitoring import Monitor
from aioucx.rpc.pool import Pool
from aioucx.rpc.request import Request
from aioucx.rpc.upload_senders import UploadSenders
from aioucx.units import about_time

_TIME_TO_UNWIND = 0.05  # seconds that middleware has after a call's time has run out


class Caller:
    """Makes the calls of a client and its views."""

    _loop: asyncio.AbstractEventLoop

    def __init__(self, pool: Pool, middleware: tuple[Middleware, ...], errors: ErrorTypes) -> None:
        self.pool = pool
        self.errors = errors
        self.monitor = Monitor()
        self._middleware = middleware

    async def run(self, request: Request, listen: Listen | None, client: object) -> Any:
        """Make a call and give its result or, with `listen`, run a stream to its end.

        It holds on to the `client`, which would close if it were dropped.
        """
        if request.error is not None:
            raise request.error
        if not self.pool.connections:  # Before Python 3.12, asking is a system call.
            self._loop = asyncio.get_running_loop()
        call = Call(request.name, self._loop)
        call._deadline = call._began + request.options.timeout
        if (outer := served.get()) and outer._state and (left := outer.time_left) is not None:
            call._deadline = min(call._deadline, call._began + left)
        call.metadata = request.options.metadata  # which only middleware could change
        self.monitor.running[call] = None
        try:
            if self._middleware:
                result = await self._run_with_middleware(call, request, listen)
            else:
                result = await self._attempt(call, request, listen)
        except BaseException as error:
            self.monitor.end(call, request.name, error)
            raise
        self.monitor.end(call, request.name, None)
        return result

    async def _run_with_middleware(
        self, call: Call, request: Request, listen: Listen | None
    ) -> Any:
        """Middleware sees the `TimeoutError` of a call, and cannot outlast it by waiting."""

        async def proceed() -> Any:
            if request.is_spent:
                raise RuntimeError("a call cannot proceed again once items of it have travelled")
            if call.metadata != {}:
                call.metadata = checked_metadata(call.metadata)
            return await self._attempt(call, request, listen)

        call.metadata = checked_metadata(call.metadata) if call.metadata else {}
        if (time_left := call.time_left) is None:
            return await through(self._middleware, call, proceed)
        async with asyncio.timeout(time_left + _TIME_TO_UNWIND):
            return await through(self._middleware, call, proceed)

    def _attempt(
        self, call: Call, request: Request, listen: Listen | None
    ) -> Coroutine[Any, Any, Any]:
        """The exchange, inside only the layers that this call needs."""
        has_limit = call._deadline < math.inf
        if has_limit and not call.time_left:
            raise _timed_out(call)
        uploads = UploadSenders(request) if request.uploads else None
        work = exchange(self.pool, call, request, self.errors, listen, uploads)
        if uploads is not None:
            work = uploads.run_beside(work)
        return _in_time(call, work) if has_limit else work


async def _in_time(call: Call, work: Coroutine[Any, Any, Any]) -> Any:
    try:
        async with asyncio.timeout_at(call._deadline) as limit:
            return await work
    except TimeoutError:
        if limit.expired():  # and not an upload's own, or the server's
            raise _timed_out(call) from None
        raise


def _timed_out(call: Call) -> TimeoutError:
    allowed = about_time(call._deadline - call._began)
    return TimeoutError(f"the call of {call.method!r} timed out after {allowed}")
