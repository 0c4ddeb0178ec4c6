"""What a listener does with new endpoints: runs its handler on each, or queues them."""

import asyncio
import contextlib
import inspect
from collections import deque
from collections.abc import Awaitable, Callable

from aioucx.api.endpoint import Endpoint
from aioucx.api.member import Member, close_all
from aioucx.api.runtime import GRACE, Runtime
from aioucx.errors import EndpointClosedError, Error

Handler = Callable[[Endpoint], Awaitable[object]]
Screen = Callable[[tuple[str, int]], str | None]


class Reception:
    """The inside of a `Listener`."""

    def __init__(
        self,
        runtime: Runtime,
        handler: Handler | None,
        screen: Screen | None,
        worker_tasks: set[asyncio.Task[None]],
        on_close: Callable[[], None],
    ) -> None:
        self.closed = asyncio.Event()
        self.members: set[Member] = set()  # the live ones
        self._runtime = runtime
        self._handler = handler
        self._screen = screen
        self._worker_tasks = worker_tasks
        self._on_close = on_close
        self._tasks: set[asyncio.Task[None]] = set()
        self._backlog: deque[Member] = deque()
        self._changed = asyncio.Event()

    def screen(self, address: tuple[str, int]) -> str | None:
        """Why a client is refused, if it is."""
        limit = self._runtime.engine.context.config.accept_backlog
        if len(self._backlog) >= limit:  # make room of those that have nothing left to offer
            self._backlog = deque(each for each in self._backlog if not each.is_spent)
        if len(self._backlog) >= limit:
            return f"its listener's backlog is full (accept_backlog={limit})"
        try:
            reason = self._screen(address) if self._screen else None
            if reason is not None and not isinstance(reason, str):
                raise TypeError(f"screen must return a str or None, not {type(reason).__name__}")
        except Exception as error:
            self._runtime.log("error", "a listener's screen failed", exc_info=error)
            return "its listener's screen failed"
        return None if reason is None else reason or "its listener gave no reason"

    def welcome(self, member: Member) -> None:
        self.members.add(member)
        if self._handler is None:
            self._backlog.append(member)
            self._changed.set()
            self._runtime.driver.interrupt_polling()
        else:
            task = self._runtime.driver.start_task(_serve(self._handler, member))
            for tasks in (self._tasks, self._worker_tasks):
                tasks.add(task)
                task.add_done_callback(tasks.discard)

    async def accept(self) -> Endpoint:
        self._runtime.driver.check_caller()
        if self._handler is not None:
            raise RuntimeError("this listener gives its endpoints to its handler, not to accept()")
        while not self._backlog:
            if self.closed.is_set():
                raise EndpointClosedError(f"the listener on {self._runtime.name} is closed")
            self._changed.clear()
            await self._changed.wait()
        return self._backlog.popleft().endpoint

    def close(self) -> None:
        if not self.closed.is_set() and not self._runtime.driver.forked:
            self.closed.set()
            self._changed.set()
            self._on_close()

    async def shut_down(self, hurry: bool) -> None:
        self._runtime.driver.check_caller()
        self.close()
        self._backlog.clear()
        handling = {member.active.task for member in self.members if member.active.task}
        await close_all(self._runtime, self.members, self._tasks | handling, hurry)
        if self._runtime.closing and self._worker_tasks - {asyncio.current_task()}:
            await close_all(self._runtime, (), self._worker_tasks, hurry)


async def _serve(handler: Handler, member: Member) -> None:
    conduit = member.conduit
    try:
        if inspect.isawaitable(result := handler(member.endpoint)):
            await result
        if conduit.connection.peer_has_ended and member.active.task is not None:
            await asyncio.wait([member.active.task])  # closing would discard what it has yet to do
    except asyncio.CancelledError:
        await conduit.close(GRACE)
        raise
    except Exception as error:
        if isinstance(error, EndpointClosedError) and conduit.connection.session.sender.refusal:
            await conduit.close(GRACE)  # an orderly end, which the handler did not care to catch
        else:
            conduit.connection.log("error", "a handler failed", exc_info=error)
            conduit.abort()
    else:
        with contextlib.suppress(Error):  # the loss is logged, and nobody is left to tell
            await conduit.close()
