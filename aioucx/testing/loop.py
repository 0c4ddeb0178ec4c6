"""An event loop whose time is a simulated network's, and whose order of events never varies."""

import asyncio
import selectors
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from aioucx.errors import ConnectError
from aioucx.runtime import system
from aioucx.runtime.system import System
from aioucx.testing.network import VirtualNetwork

ITERATION_TIME = 10e-6  # seconds that an iteration of the loop takes at least
# Within an iteration the clock stands still, so that looking at it changes no history. But a task
# that never waits gives way by the clock, which therefore steps once it has been read very often.
READS_PER_STEP = 1024
STEP_TIME = 0.001  # seconds

_LONGEST_WAIT = 86400.0  # seconds, as in asyncio


class VirtualLoop(asyncio.SelectorEventLoop):
    """Where a real loop would sleep, it runs the network. Simulated descriptors are negative.

    Attributes:
        readable: The simulated descriptors that have something to read. Their sockets keep this.
        tasks: Each task with its host, oldest first.
        timers: Each timer that is not aioucx's own, with the task that set it.
    """

    is_simulated = True  # for the services, whose blocking forms cannot run here

    def __init__(self, network: VirtualNetwork[Any]) -> None:
        self.readable: dict[int, None] = {}
        self.tasks = WeakKeyDictionary[asyncio.Task[Any], System]()
        self.timers = WeakKeyDictionary[asyncio.TimerHandle, asyncio.Task[Any] | None]()
        self.task_numbers = count()
        self._network = network
        self._clock_reads = 0
        self._simulated_readers: dict[int, tuple[Callable[[], object], Context]] = {}
        super().__init__(_Selector(self._wait))
        self._asyncgens = _OrderedWeakSet()  # asyncio closes them in this order
        self.set_task_factory(None)

    def time(self) -> float:
        self._clock_reads += 1
        if not self._clock_reads % READS_PER_STEP:
            self._network.now += STEP_TIME
        return self._network.now

    def pending_tasks(self) -> list[asyncio.Task[Any]]:
        return [task for task in self.tasks if not task.done()]

    def cancel_tasks(self) -> None:
        """As at the end of `asyncio.run`, but oldest first."""
        if not (tasks := self.pending_tasks()):
            return
        for task in tasks:
            task.cancel()
        self.run_until_complete(asyncio.wait(tasks))
        for task in tasks:
            if not task.cancelled() and (error := task.exception()):
                message = "unhandled exception at the end of the simulation"
                self.call_exception_handler({"message": message, "exception": error, "task": task})

    def set_task_factory(self, factory: Any) -> None:
        if factory is None:
            factory = _create_task
        elif factory is getattr(asyncio, "eager_task_factory", None):
            factory = _create_eager_task
        super().set_task_factory(factory)

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        task = getattr(callback, "__self__", None)
        if type(task) is asyncio.Task and task not in self.tasks:  # made without the factory
            self.tasks[task] = _host_in(context)
        return super().call_soon(callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        timer = super().call_at(when, callback, *args, context=context)
        if not (getattr(callback, "__module__", None) or "").startswith("aioucx."):
            self.timers[timer] = asyncio.current_task(self)
        return timer

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """A thread would race with virtual time, so its work is done at once."""
        future = self.create_future()

        def finish(setter: Callable[[Any], None], outcome: object) -> None:
            if not future.cancelled():
                setter(outcome)

        try:
            self.call_soon(finish, future.set_result, func(*args))
        except Exception as error:
            self.call_soon(finish, future.set_exception, error)
        return future

    async def getaddrinfo(
        self, host: Any, port: Any, *, family: int = 0, type: int = 0, proto: int = 0, **_: int
    ) -> list[Any]:
        """It knows only the simulation's names."""
        resolve = system.current.get().resolve
        try:
            found = await self.run_in_executor(None, resolve, host or "", int(port or 0))
        except ConnectError as error:
            raise error.__cause__ or error from None
        return [(each, type, proto, "", address) for each, address in found if family in (0, each)]

    def add_reader(self, fd: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        if isinstance(fd, int) and fd < 0:
            self._simulated_readers[fd] = callback, copy_context()
        else:
            super().add_reader(fd, callback, *args)

    def remove_reader(self, fd: Any) -> bool:
        return self._simulated_readers.pop(fd, None) is not None or super().remove_reader(fd)

    def _wait(self, timeout: float | None) -> None:
        network, readable = self._network, self.readable
        network.run(ITERATION_TIME)
        if timeout is None:
            timeout = _LONGEST_WAIT
        if timeout > ITERATION_TIME and network.run(timeout - ITERATION_TIME, readable.__len__):
            network.run(0)  # all that arrives at this moment
        self._clock_reads = 0
        for fd in readable:
            if reader := self._simulated_readers.get(fd):
                super().call_soon(self._read, fd, context=reader[1])

    def _read(self, fd: int) -> None:
        if reader := self._simulated_readers.get(fd):
            reader[0]()


class _Selector(selectors.PollSelector):
    """It looks at real descriptors, if the program has any, but never waits for them."""

    def __init__(self, wait: Callable[[float | None], None]) -> None:
        super().__init__()
        self._wait = wait
        self._registered = self.get_map()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = super().select(0) if len(self._registered) > 1 else []  # one is the loop's own
        self._wait(0 if events else timeout)
        return events


class _Task(asyncio.Task[Any]):
    """Its hash is its number, so that sets of tasks, such as a `TaskGroup`'s, have one order."""

    def __init__(self, coroutine: Any, *, loop: VirtualLoop, **options: Any) -> None:
        self._number = next(loop.task_numbers)
        loop.tasks[self] = _host_in(options.get("context"))
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number


def _create_task(loop: VirtualLoop, coroutine: Any, **options: Any) -> _Task:
    return _Task(coroutine, loop=loop, **options)


def _create_eager_task(loop: VirtualLoop, coroutine: Any, **options: Any) -> _Task:
    return _Task(coroutine, loop=loop, **options | {"eager_start": True})


def _host_in(context: Context | None) -> System:
    here = system.current.get()
    return here if context is None else context.get(system.current, here)


class _OrderedWeakSet:
    def __init__(self) -> None:
        self._members = WeakKeyDictionary[object, None]()

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[object]:
        return iter(self._members)

    def add(self, member: object) -> None:
        self._members[member] = None

    def discard(self, member: object) -> None:
        self._members.pop(member, None)

    def clear(self) -> None:
        self._members.clear()
