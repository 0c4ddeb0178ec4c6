"""What is behind a client: takes each call through its time limit and its middleware."""

import asyncio
import math
from typing import Any

from aioucx.rpc import wire
from aioucx.rpc.calls import Call, Middleware, checked_metadata, served, through
from aioucx.rpc.errors import ErrorTypes, value_of
from aioucx.rpc.exchange import Listen, exchange
from aioucx.rpc.monitoring import Monitor
from aioucx.rpc.pool import Pool
from aioucx.rpc.request import Request
from aioucx.rpc.upload_senders import UploadSenders
from aioucx.units import about_time

_TIME_TO_UNWIND = 0.05  # seconds that middleware has after a call's time has run out


class Caller:
    """Makes the calls of a client and its views."""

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
        call, timeout = Call(request.name, asyncio.get_running_loop()), request.options.timeout
        if (outer := served.get()) and outer._state and (left := outer.time_left) is not None:
            timeout = min(timeout, left)
        call._deadline = call._began + timeout
        call.metadata = request.options.metadata  # which only middleware could change
        self.monitor.running[call] = None
        try:
            if self._middleware:
                result = await self._run_with_middleware(call, request, listen)
            elif timeout < math.inf or listen or request.uploads:
                result = await self._run_in_time(call, request, listen)
            else:
                result = value_of(await exchange(self.pool, call, request, None), self.errors)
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
            return await self._run_in_time(call, request, listen)

        call.metadata = checked_metadata(call.metadata) if call.metadata else {}
        if (time_left := call.time_left) is None:
            return await through(self._middleware, call, proceed)
        async with asyncio.timeout(time_left + _TIME_TO_UNWIND):
            return await through(self._middleware, call, proceed)

    async def _run_in_time(self, call: Call, request: Request, listen: Listen | None) -> Any:
        if (time_left := call.time_left) == 0:
            raise _timed_out(call)
        uploads = UploadSenders(request) if request.uploads else None
        replying = exchange(self.pool, call, request, listen, uploads)
        if uploads is not None:
            replying = uploads.run_beside(replying)
        if time_left is None:
            reply = await replying
        else:
            try:
                async with asyncio.timeout(time_left) as limit:
                    reply = await replying
            except TimeoutError:
                if limit.expired():  # and not an upload's own
                    raise _timed_out(call) from None
                raise
        return None if listen and reply == wire.END else value_of(reply, self.errors)


def _timed_out(call: Call) -> TimeoutError:
    allowed = about_time(call._deadline - call._began)
    return TimeoutError(f"the call of {call.method!r} timed out after {allowed}")
